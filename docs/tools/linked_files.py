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
        if (ROOT / path).is_file():  # MkDocs reports the others as broken links.
            files.append(File.generated(config, COPY.format(path), abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(lambda link: COPY.format(link[1]), markdown)
