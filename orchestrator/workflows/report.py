"""`orch report`: a stored sweep, shown again. Nothing runs, and the verdict isn't drawn afresh."""

from collections.abc import Iterable

from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.report.exports.formats import render
from orchestrator.report.terminal.findings import print_view
from orchestrator.report.terminal.screen import Screen
from orchestrator.store.sweeps import OWN_REPORTS, Sweep
from orchestrator.workflows.sweep.views import load_view


def show(sweep: Sweep) -> None:
    """Prints the verdict and where its page is. A page that was deleted is written again."""
    if _has_a_page_of_its_own(sweep):
        Screen().line(("Report: ", "bold"), str(sweep.report_path))
        return
    view = load_view(sweep)
    if not sweep.report_path.exists():
        write_atomically(sweep.report_path, "".join(render(view, "html")))
    print_view(view)


def export(sweep: Sweep, chosen: str) -> Iterable[str]:
    if not _has_a_page_of_its_own(sweep):
        return render(load_view(sweep), chosen)
    if chosen != "html":
        command = f"`orch {sweep.manifest.kind}`"
        raise InputError(f"{sweep.id} is of {command}, whose report is HTML alone. For JSON, repeat it with --json.")
    return [sweep.report_path.read_text(encoding="utf-8")]


def _has_a_page_of_its_own(sweep: Sweep) -> bool:
    return sweep.manifest.kind in OWN_REPORTS and sweep.report_path.exists()
