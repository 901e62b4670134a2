"""A bench on which `verify` runs whole, resumes included."""

import signal
from types import SimpleNamespace

from orchestrator.placeholders import fill
from orchestrator.records.lockstep import Question
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.verify.checks import Checks
from tests.probe.bench import Bench


class ResumingBench(Bench):
    """Also runs an interrupted cell's second process, as a node's supervisor does."""

    def start(self, task, probed=True):
        self._resume = fill(task.settings.resume, task.settings.values)
        return super().start(task, probed)

    def _launch(self, command, work, log, variables):
        status = super()._launch(command, work, log, variables)
        return super()._launch(self._resume, work, log, variables) if status == -signal.SIGKILL else status

    def compare(self, one, other, steps=30, explain=True, **asked):
        with Checks(self, SimpleNamespace(folder=self.folder), Question(steps=steps, **asked)) as checks:
            checked = checks.compare(identify(one), identify(other))
            return worded(checks.explained(checked) if explain else checked.answer)
