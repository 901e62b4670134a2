"""What differed between cells although no axis asked for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.records.environments import TORCH_BUILD, TORCH_COMPANIONS
from orchestrator.records.events import Imported
from orchestrator.records.package_axes import axis_of
from orchestrator.records.runs import Table, Trace
from orchestrator.records.tasks import StoredCell


def with_confounders(
    table: Table, cells: Sequence[StoredCell], traces: Mapping[str, Trace], drifting: Sequence[str]
) -> Table:
    """`drifting` names the packages of which no one version fits every cell."""
    used = [name for name in drifting if any(_may_have_used(name, stored, traces) for stored in cells)]
    machines = {(stored.result.node, stored.result.machine.id) for stored in cells if stored.result.machine.id}
    namesakes = len(machines) > len(dict(machines))
    facts = {stored.id: _unasked(stored, used, namesakes) for stored in cells}
    if _device_moved(cells, traces):
        facts = {stored.id: facts[stored.id] | {"device": _device(stored, traces)} for stored in cells}
    ran = [facts[run.id] for run in table.runs if run.failure != "environment"]
    varied = [name for name in (ran[0] if ran else ()) if name not in table.axes and len({f[name] for f in ran}) > 1]
    runs = tuple(replace(run, axes=run.axes | {name: facts[run.id][name] for name in varied}) for run in table.runs)
    return replace(table, runs=runs, bystanders=tuple(varied))


def _device(stored: StoredCell, traces: Mapping[str, Trace]) -> str:
    return (traces[stored.id].observed.get("device") or "") if stored.id in traces else ""


def _device_moved(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> bool:
    """Whether one command chose its device differently, as when only one side's torch can use the GPU."""
    seen: dict[object, set[str]] = {}
    for stored in cells:
        if (
            (task := stored.task)
            and not (task.asked_backend or stored.is_recorded)
            and (device := _device(stored, traces))
        ):
            given = (stored.result.command, task.settings.revision, *task.settings.env.items())
            seen.setdefault(given, set()).add(device)
    return any(len(devices) > 1 for devices in seen.values())


def _may_have_used(package: str, stored: StoredCell, traces: Mapping[str, Trace]) -> bool:
    """The probe notes imports of torch's companions. It is trusted to have seen them where it saw torch's."""
    if stored.id not in traces or stored.result.failure == "environment":
        return False
    trace = traces[stored.id]
    imported = {event.name for event in trace.all(Imported)}
    return package not in TORCH_COMPANIONS or "torch" not in trace.observed or package in imported


def _unasked(stored: StoredCell, drifting: Sequence[str], namesakes: bool) -> dict[str, str]:
    environment = stored.task.environment if stored.task else None
    facts = {"runtime": stored.result.runtime or ""}
    node = (stored.result.node or "") + (f"#{stored.result.machine.id[:6]}" if namesakes else "")
    # An axis that chooses hardware moves the node on purpose.
    facts["node"] = "" if {"accelerator", "backend"} & stored.cell.axes.keys() else node
    for name in drifting:
        if name == "python":
            facts[name] = environment.python if environment else ""
        elif name == TORCH_BUILD:
            facts[name] = environment.packages.get("torch", "").partition("+")[2] or "plain" if environment else ""
        else:
            facts[axis_of(name)] = environment.packages.get(name, "absent") if environment else ""
    return facts
