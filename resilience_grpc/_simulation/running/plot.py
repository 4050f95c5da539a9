import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .results import Comparison

# Told apart by their dashes as well, and by readers who cannot tell red from green.
_STYLES: dict[str, dict[str, Any]] = {
    "plain retries": {"color": "#d55e00", "linestyle": (0, (3, 2)), "zorder": 3},
    "policies": {"color": "#0072b2", "linewidth": 2},
}
_DISTURBED = "#e3e3e3"


def draw(comparison: Comparison, path: str) -> None:
    scenario, service = comparison.scenario, comparison.hardest_hit
    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(3, sharex=True)
    for name, run in comparison.runs.items():
        served = [run.served(second) for second in run.seconds]
        series = (
            run.offered[service],
            [each.goodput for each in served],
            [math.nan if each.p99 is None else each.p99 * 1000 for each in served],
        )
        for panel, values in zip(panels, series, strict=True):
            middles = [second + 0.5 for second in run.whole]
            panel.plot(middles, values, label=name, marker=".", markersize=2, **_STYLES[name])

    titles = (
        f"Offered to {service} (attempts a second)",
        "Goodput (requests served a second)",
        "p99 of the requests served (ms; blank where none was served)",
    )
    for panel, title in zip(panels, titles, strict=True):
        for period in scenario.disturbances:
            panel.axvspan(period.start, min(period.end, scenario.duration), color=_DISTURBED, zorder=0)
        panel.set_title(title, loc="left", fontsize=10)
        top = panel.get_ylim()[1]
        panel.set(xlim=(0, scenario.duration), ylim=(-0.04 * top, 1.04 * top))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.3)
    panels[-1].set_xlabel("seconds")

    handles = list(panels[0].get_lines())
    if scenario.disturbances:
        handles.append(Patch(color=_DISTURBED, label="fault" if scenario.faults else "timed traffic"))
    figure.legend(handles=handles, loc="outside upper right", ncols=len(handles), frameon=False)
    figure.suptitle(Path(scenario.file).name, x=0.01, ha="left", fontweight="bold", parse_math=False)
    figure.savefig(path, dpi=100)
