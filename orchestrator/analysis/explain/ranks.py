"""Proposes a line where the sides run on other numbers of ranks, from the whole gradient's course through a step."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.differences.tensors.pairs import Fingerprint, gap
from orchestrator.analysis.explain.lines import by_lines, replay_both
from orchestrator.analysis.explain.replaying import OTHER_RANKS, Answer, Investigator, Suspect
from orchestrator.records.explanations import Explanation, SourceLine
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

_AGREES = 1e-4
_Lines = dict[str, list[SourceLine]]  # by what they did


def is_over_other_ranks(replays: Investigator, suspect: Suspect) -> bool:
    is_replayable = not any(stored.is_recorded for stored in suspect.cells)
    return is_replayable and len({len(replays.ranks(stored)) for stored in suspect.cells}) > 1


def by_ranks(replays: Investigator, suspect: Suspect) -> Answer:
    first = suspect.difference
    codes, answer = {note.code for note in first.notes}, Answer()
    none_averaged = any(note.code == "gradients-not-averaged" and not note.fields["names"] for note in first.notes)
    if first.stage == "init" or none_averaged:
        answer = by_lines(replays, suspect)
    elif first.stage in ("data", "gradients") or "optimizer-differs" in codes:
        answer = Answer(_by_history(replays, suspect))
    if found := answer.explanation:
        return Answer(replace(found, notes=(*found.notes, OTHER_RANKS)))
    return Answer(notes=(*(answer.notes or [Note("no-line-found")]), OTHER_RANKS))


def _by_history(replays: Investigator, suspect: Suspect) -> Explanation | None:
    first = suspect.difference
    if not (ran := replay_both(replays, suspect, [{"history": first.step}] * 2)):
        return None
    lines, passed = [_lines_of(replays, each) for each in ran], [_after_backward(replays, each) for each in ran]
    side = int(len(replays.ranks(ran[1])) > len(replays.ranks(ran[0])))
    replays.discard(ran)
    own, changes = lines[side], lines[side].get("change", [])
    if first.stage == "data":
        return _at(own.get("batch", []), "makes-the-batch", suspect, side)
    if first.stage == "update":
        return _at(own.get("setting", []), "sets-the-optimizer", suspect, side)
    alone = [line for line in changes if line not in lines[1 - side].get("change", ())]
    if passed[0] and passed[1] and gap(passed[0], passed[1]) <= _AGREES * passed[0].norm:
        return _at(list(dict.fromkeys([*alone, *changes])), "changes-equal-gradients", suspect, side)
    if alone:  # the script takes the mean between the ranks by itself
        return _at(alone[::-1], "reduces-gradients", suspect, side)
    is_of_the_loss = any(note.code in ("gradient-multiple", "mean-of-means") for note in first.notes)
    return _at(own.get("loss", [])[:1], "makes-the-loss", suspect, side) if is_of_the_loss else None


def _lines_of(replays: Investigator, stored: StoredCell) -> _Lines:
    """Of all its ranks. What changes the gradients between two backward passes is left out."""
    found: _Lines = {}
    for name in replays.files(stored, "history*.jsonl"):
        own: _Lines = {}
        for record in replays.records(stored, name):
            line = SourceLine(**{key: record[key] for key in ("file", "line", "code", "function")})
            own.setdefault(record["type"], []).append(line)
            own |= {"change": []} if record["type"] == "passed" else {}
        found |= {kind: list(dict.fromkeys([*found.get(kind, ()), *each])) for kind, each in own.items()}
    return found


def _after_backward(replays: Investigator, stored: StoredCell) -> Fingerprint | None:
    return next((each.tensor for each in reversed(replays.tensors(stored).records) if each.role == "backward"), None)


def _at(lines: Sequence[SourceLine], code: str, suspect: Suspect, side: int) -> Explanation | None:
    if not lines:
        return None
    others = tuple(f"{line.file}:{line.line}" for line in lines[1:] if "gradients" in code)
    return Explanation(
        file=lines[0].file,
        line=lines[0].line,
        code=lines[0].code,
        step=suspect.difference.step,
        stage=suspect.difference.stage,
        cause="code-differs",
        summary=Note(code, label=suspect.labels[side]),
        notes=(Note("also-change-gradients", places=others),) * bool(others),
    )
