"""Findings that show well in a notebook, and when printed."""

import io
from collections.abc import Callable
from dataclasses import fields, replace

from orchestrator.records.findings import Findings
from orchestrator.records.runs import Table
from orchestrator.records.views import SweepView
from orchestrator.report import selection
from orchestrator.report.terminal.findings import print_evidence, print_view
from orchestrator.report.terminal.screen import Screen


class ShownFindings(Findings):
    # A copy made by `dataclasses.replace` has no runs to plot, and shows the rest.
    _source = SweepView(name="", findings=Findings(verdict="inconclusive"), table=Table((), ()))

    def __repr__(self) -> str:
        return self._printed(print_view)

    def _repr_html_(self) -> str:
        from orchestrator.report.pages.rendering import render_page

        rows = selection.ranking_rows(self, 10)
        return render_page("notebook.html", findings=self, rows=rows, evidence=self._printed(print_evidence))

    def _printed(self, printer: Callable[[SweepView, Screen], None]) -> str:
        text = io.StringIO()
        printer(replace(self._source, findings=self), Screen(text, plain=True))
        return text.getvalue().strip("\n")


def shown(view: SweepView) -> Findings:
    """The view's findings, with the same fields and the same `to_dict()`."""
    findings = ShownFindings(**{field.name: getattr(view.findings, field.name) for field in fields(Findings)})
    object.__setattr__(findings, "_source", view)
    return findings
