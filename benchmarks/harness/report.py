import math
from collections.abc import Sequence


def percentile(samples: Sequence[float], fraction: float) -> float:
    return sorted(samples)[min(len(samples) - 1, int(fraction * len(samples)))] if samples else math.nan


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def row(*cells: object) -> None:
    """One line of a Markdown table, printed as soon as it is measured."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def title(heading: str, explanation: str) -> None:
    print(f"\n## {heading}\n\n{explanation}", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
