"""A MkDocs hook. Pages link to files outside docs/, so the site gets a copy of each, as plain text."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()\.\./([^)#]+)[^)]*")
COPY = "repository/{}.txt"


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in LINK.findall(page.content_string)}
    for path in sorted(linked):
        source, copy = ROOT / path, COPY.format(path)
        if source.is_dir():
            listing = "".join(f"{path}/{each.name}\n" for each in sorted(source.glob("[!_.]*")))
            files.append(File.generated(config, copy, content=listing))
        elif source.exists():  # If not, MkDocs reports the link as broken.
            files.append(File.generated(config, copy, abs_src_path=str(source)))
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(lambda link: COPY.format(link[1]), markdown)
