"""How each run ended, in the words of W&B, MLflow, Optuna, Ray Tune and Slurm."""

import re

from orchestrator.analysis.metrics import name_words
from orchestrator.readers.table_columns import Sheet

UNSETTLED = "unsettled"  # not over yet, or in a state that orch doesn't know

_STATUS = re.compile(r"((run|trial|job|info|attributes|final|exit) )?(state|status)")
_EXIT_CODE = re.compile(r"(exit|return) ?code|rc")
_ERROR = re.compile(r"error( (file|message|msg))?|exception")
_ENDINGS = {
    None: r"finished|completed?|terminated|succe(ss|ssful|eded)|done|ok|passed|0|",
    "crash": r"crash(ed)?|fail(ed|ure)?|error(ed)?|exception|node.fail|diverged|-?\d+",
    "killed": r"killed|cancell?ed.*|preempt(ed|ing)|aborted|interrupted",
    "timeout": r"timed?.?out",
    "out-of-memory": r"oom|out.of.memory",
    "pruned": r"pruned",
    UNSETTLED: r"running|pending|waiting|scheduled|paused|queued",
}
_NOTHING = ("", "0", "false", "no", "none", "nan", "null", "-")


def status_column(sheet: Sheet, names: list[str]) -> str | None:
    """Told by its values too, since a `state` may be a setting and an `error` a metric."""
    spelt = {name: " ".join(name_words(name)) for name in names}
    for name in names:
        is_status = _STATUS.fullmatch(spelt[name]) or _EXIT_CODE.fullmatch(spelt[name])
        if is_status and any(text and _ending(text) != "unknown" for text in sheet.labels(name)[1]):
            return name
    for name in names:
        if _ERROR.fullmatch(spelt[name]) and not sheet.is_mostly_numbers(name) and any(sheet.labels(name)[1]):
            return name
    # Ray Tune leaves `done` false in all trials that end by themselves, so it says something only where it differs.
    done = next((name for name in names if name == "done"), None)
    return done if done and {text.lower() for text in sheet.labels(done)[1]} >= {"true", "false"} else None


def failure_of(column: str, text: str) -> str | None:
    """The kind of failure that a cell of the status column stands for, or UNSETTLED."""
    if column == "done":
        return "unfinished" if text.lower() == "false" else None
    if _ERROR.fullmatch(" ".join(name_words(column))):
        return None if is_blank(text) else "crash"
    return UNSETTLED if _ending(text) == "unknown" else _ending(text)


def is_blank(text: str) -> bool:
    return text.lower() in _NOTHING


def _ending(text: str) -> str | None:
    word = re.sub(r"^\w+(state|status)\.|[.:]0$", "", text.lower())
    return next((ending for ending, words in _ENDINGS.items() if re.fullmatch(words, word)), "unknown")
