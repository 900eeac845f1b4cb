"""What was wrong with the bindings that a log records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

from connectors.logs.problems import Problem
from streams.allocation import Engine
from streams.inspection.auditor import Auditor, Finding
from streams.inspection.flaws import FAULTS, KINDS, MISALIGNED
from streams.inspection.missing import missing_objects
from streams.inspection.trend import GPU_TOTAL, GPU_USED, Trend, figures_of
from streams.model import Json
from streams.model.dra.claims import ResourceClaim
from streams.model.dra.slices import ResourceSlice
from streams.model.instants import format_time
from topostream import runs
from topostream.inputs import Inputs
from topostream.web.camera import Camera


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """Counts of nodes, pods and GPUs are those at the end."""

    faults: int  # the number of findings that make the command exit 1
    counts: dict[str, int]  # by kind
    findings: tuple[Finding, ...]
    stranded_gpus: int
    start: str
    end: str
    nodes: int
    gpus: int
    gpus_allocated: float
    bound_pods: int
    pending_pods: int
    gpu_nodes_without_device: int
    pods_on_unknown_nodes: int
    rejected_on_unknown_devices: int = 0
    uses_dra: bool = False  # the input had a ResourceSlice or a ResourceClaim
    uses_quotas: bool = False  # some applied at the end
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by kind: what is referred to, but not there
    from_files: bool = True  # False if it was read from a cluster or a running scheduler
    problem_count: int
    problems: tuple[Problem, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `topostream audit --json` prints."""
        return asdict(self)


def run_audit(inputs: Inputs, at: datetime | None, with_maps: bool) -> tuple[Audit, Trend, list[Json]]:
    run, instants = runs.recorded(inputs, at)
    engine, trend = run.engine, Trend()
    auditor, camera = Auditor(engine), Camera(engine) if with_maps else None
    run.before_end = auditor.suspects.note_end
    for instant in instants:
        auditor.add(instant.time, instant.changed)
        lasting = auditor.open_counts
        trend.add(instant.time, (*figures_of(engine), sum(lasting[kind] for kind in FAULTS), lasting[MISALIGNED]))
        if camera:
            camera.add(engine, instant)
    span = trend.span or (0, 0)
    result = replace(
        audit_of(engine, auditor, auditor.finish(span[1]), span),
        from_files=inputs.are_files,
        problem_count=inputs.tally.problem_count,
        problems=tuple(inputs.tally.problems),
    )
    return result, trend, camera.maps(findings=result.findings) if camera else []


def audit_of(engine: Engine, auditor: Auditor, findings: Sequence[Finding], span: tuple[int, int]) -> Audit:
    """Without what only the input can tell."""
    ledger, figures, (start, end) = engine.state.ledger, figures_of(engine), span
    counts = Counter(each.kind for each in findings)
    bound = [each for each in ledger.residents.values() if not each.held]
    return Audit(
        faults=sum(counts[kind] for kind in FAULTS),
        counts={kind: counts[kind] for kind in KINDS},
        findings=tuple(findings),
        stranded_gpus=auditor.stranded_gpus,
        start=format_time(start),
        end=format_time(end),
        nodes=sum(1 for _ in ledger.existing_nodes()),
        gpus=figures[GPU_TOTAL] // 100,
        gpus_allocated=figures[GPU_USED] / 100,
        bound_pods=len(bound),
        pending_pods=len(engine.state.pods) - len(bound),
        gpu_nodes_without_device=ledger.count_gpu_nodes_without_device(),
        pods_on_unknown_nodes=sum(not ledger.nodes[each.node].row.node for each in bound),
        rejected_on_unknown_devices=len(auditor.suspects.untraced),
        uses_dra=any(engine.state.objects.changes[each] for each in (ResourceSlice, ResourceClaim)),
        uses_quotas=engine.state.teams.active and bool(engine.state.teams.tree.pools_with_quotas),
        missing=missing_objects(engine.state),
        problem_count=0,
        problems=(),
    )
