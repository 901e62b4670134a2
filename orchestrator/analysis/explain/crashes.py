"""The line at which one run crashed, where the other went on."""

import re

from orchestrator.analysis.explain.replaying import Investigator
from orchestrator.records.explanations import Explanation, SourceLine
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

# A log's tail gives the workdir's files relative paths, and libraries keep their absolute ones.
_OWN_FRAME = re.compile(r'^ *File "(?:\./)*([^/<"][^"]*)", line (\d+), in (.+)\n +(.+)', re.MULTILINE)


def by_crash(
    replays: Investigator, cells: tuple[StoredCell, StoredCell], labels: tuple[str, str]
) -> Explanation | None:
    crashed = [side for side in (0, 1) if cells[side].result.failure == "crash"]
    if len(crashed) != 1 or cells[1 - crashed[0]].result.failure:
        return None
    stored = cells[crashed[0]]
    traceback = stored.result.log_tail.rpartition("Traceback (most recent call last)")[2]
    frames = [
        SourceLine(file=file, line=int(line), code=code, function=function)
        for file, line, function, code in reversed(_OWN_FRAME.findall(traceback))
        if "-packages/" not in file
    ]
    if not frames:
        return None
    step = replays.trace(stored).steps
    return Explanation(
        file=frames[0].file,
        line=frames[0].line,
        code=frames[0].code,
        step=step,
        stage="forward" if step or replays.tensors(stored).records else "init",
        cause="result-differs",
        summary=Note("line-crashes", label=labels[crashed[0]], reason=stored.result.reason),
        stack=tuple(frames[1:]),
        cells=(cells[0].id, cells[1].id),
        labels=labels,
    )
