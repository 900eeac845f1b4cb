"""The plots of `size --report`."""

from collections.abc import Iterator

from topostream.sizing import Sizing
from topostream.web.plots import Plot, plot_by_size

_UNITS = ("hours", 3600), ("minutes", 60), ("seconds", 1)


def size_plots(result: Sizing) -> Iterator[Plot]:
    waits = [(each.nodes, each.waits) for each in result.runs if each.waits]
    if result.start != result.end:
        top = max(result.max_wait_seconds, *(each.max_seconds for _, each in waits))
        unit, seconds = next((each for each in _UNITS if top >= 3 * each[1]), _UNITS[-1])
        lines = {
            "longest": [(nodes, each.max_seconds / seconds) for nodes, each in waits],
            "95th percentile": [(nodes, each.p95_seconds / seconds) for nodes, each in waits],
            "mean": [(nodes, each.mean_seconds / seconds) for nodes, each in waits],
        }
        yield plot_by_size(f"Waits in {unit}", lines, ("limit", result.max_wait_seconds / seconds))
    late = [(each.nodes, each.late or 0) for each in result.runs]
    yield plot_by_size("Pods that wait too long", {"pods": late}, None)
    if any(use := [each.gpu_mean_percent or 0 for each in result.runs]):
        points = [(each.nodes, percent) for each, percent in zip(result.runs, use, strict=True)]
        yield plot_by_size("GPUs in use, %", {"mean of the whole cluster": points}, None)
