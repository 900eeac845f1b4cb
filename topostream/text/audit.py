"""An audit for a person to read."""

from collections.abc import Iterator

from streams.inspection import flaws
from streams.inspection.auditor import Finding
from streams.inspection.words import counted, some
from streams.model.dra.claims import CLASS_KIND, RESOURCE_CLAIM_KIND, TEMPLATE_KIND
from streams.model.dra.slices import SLICE_KIND
from topostream.auditing import Audit
from topostream.text.layout import Section, listed
from topostream.text.summary import bad_input

# Each kind's title, and what to do about it.
TITLES = {
    flaws.DOUBLE_GRANT: ("Devices granted twice", "delete pods from each until the rest fit"),
    flaws.FAILED_DEVICE: (
        "Pods on failed devices",
        "delete them; with a Device or a claim, the descheduler's device-failed can",
    ),
    flaws.NO_ALLOCATION: ("Pods with no readable allocation", "each fences devices on its node until it ends"),
    flaws.MISALIGNED: ("Misaligned pods", "`topostream deschedule` shows which could be realigned"),
    flaws.FALSE_LABEL: ("False well-planned labels", "remove the label from these nodes' Devices"),
    flaws.STRANDED: (
        "Stranded GPUs",
        "remove the cause that each names; where pods are in the way, try `topostream deschedule`",
    ),
    flaws.FAILED_GPU: ("Nodes with failed GPUs", "no new pod gets those GPUs; reset or replace them"),
    flaws.MISMATCH: ("Devices that disagree with their Node", "correct the Device, or the device plugin's settings"),
    flaws.SUSPECT_DEVICE: ("Suspect devices", "test them, and read the Events of the pods that failed"),
    flaws.UNUSED_CLAIM: ("Claims that no pod uses", "delete those that are not kept on purpose"),
    flaws.UNUSABLE_POOL: ("Incomplete or invalid pools", "see to their drivers"),
    flaws.TAINTED: ("Tainted devices", "only requests that tolerate the taint get those devices"),
    flaws.OFFERED_TWICE: ("Nodes that offer GPUs in two ways", "run only one of the two on each node"),
    flaws.WRONG_QUOTA: ("Wrong quotas", "correct them; each message says what applies meanwhile"),
    flaws.ABOVE_LIMIT: (
        "Teams above their limit",
        "topostream starts no more of their pods that ask for that resource",
    ),
}
_MISSING = {
    RESOURCE_CLAIM_KIND: ("the claims", "resourceclaims"),
    TEMPLATE_KIND: ("a claim made from", "resourceclaims,resourceclaimtemplates"),
    CLASS_KIND: ("the classes", "deviceclasses"),
    SLICE_KIND: ("the slices of", "resourceslices"),
}


def audit_sections(result: Audit) -> Iterator[Section]:
    timed = result.start != result.end
    for kind, (title, _) in TITLES.items():
        has_times = timed and kind != flaws.STRANDED
        if kind in flaws.OF_TEAMS:
            yield listed(title, ("what",), [(each.message,) for each in result.findings if each.kind == kind])
            continue
        lines = [_line(each, has_times) for each in result.findings if each.kind == kind]
        yield listed(
            title + (" (a fault)" if kind in flaws.FAULTS else ""),
            ("node", "pods", *["when"] * has_times, "what"),
            lines,
        )
    yield Section("Summary", None, list(_figures(result, timed)))


def _line(finding: Finding, has_times: bool) -> tuple[str, ...]:
    when = f"{finding.since} to {finding.until}" if finding.until else f"since {finding.since}"
    return finding.node or "-", some(finding.pods) or "-", *[when] * has_times, finding.message


def _figures(result: Audit, timed: bool) -> Iterator[tuple[str, str]]:
    span = f"from {result.start} to {result.end}; at the end " if timed else ""
    pods = f"{counted(result.bound_pods, 'bound pod')}, {result.pending_pods:,} pending"
    yield (
        "Input",
        f"{span}{counted(result.nodes, 'node')}, {pods}, {result.gpus_allocated:,.10g} of {result.gpus:,} GPUs in use",
    )
    for kind, (title, advice) in TITLES.items():
        count = result.counts[kind]
        if (kind in flaws.OF_DRA and not result.uses_dra) or (kind in flaws.OF_TEAMS and not result.uses_quotas):
            continue
        lasting = sum(each.kind == kind and not each.until for each in result.findings)
        figure = f"{result.stranded_gpus:,} on {counted(count, 'node')}" if kind == flaws.STRANDED else f"{count:,}"
        figure += f", {lasting:,} still at the end" if lasting < count else ""
        advice += "; a dump needs all resourceslices" * (kind == flaws.UNUSABLE_POOL and result.from_files)
        yield title, figure + (f"; {advice}" if lasting else "") if count else "none"
    yield from (("Unchecked", each) for each in unchecked(result))
    yield from bad_input(result.problem_count, result.problems)
    yield (
        "Result",
        counted(result.faults, "fault")
        if result.faults
        else "no faults" + " in what could be read" * bool(result.problem_count),
    )


def unchecked(result: Audit) -> Iterator[str]:
    """Only a file can have left something out, so only it gets advice on dumps."""
    source = "the input" if result.from_files else "the cluster"
    if not result.nodes:
        yield f"{source} has no nodes" + "; give a dump of nodes,devices beside it" * result.from_files
    elif result.pods_on_unknown_nodes:
        yield f"{counted(result.pods_on_unknown_nodes, 'pod')} on nodes that {source} does not hold"
    elif result.pending_pods and not result.bound_pods and result.from_files:
        yield "no pod is bound at the end; for a log without bindings, try `topostream replay`"
    if bare := result.gpu_nodes_without_device:
        yield f"which pod has which device, on {counted(bare, 'GPU node')} with no Device object"
    if rejected := result.rejected_on_unknown_devices:
        yield f"the kubelet rejected {counted(rejected, 'pod')}, but {source} does not say which devices they had"
    for kind, names in result.missing.items():
        what, resources = _MISSING[kind]
        yield f"{source} lacks {what} {some(names)}" + f"; a dump needs {resources}" * result.from_files
