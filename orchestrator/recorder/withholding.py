"""What of a run's traces may leave the machine without `--with-values`. Whatever isn't listed here stays behind.

A small value keeps its type and shape, and no hash: each machine would need the same key, and then anyone could try
guesses. Rank 0 passes the other ranks' traces through this again, so it must take its own output.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping

from orchestrator.probe.inside.inspection.bulk import LEAST
from orchestrator.recorder.surroundings import records_in

Record = Dict[str, Any]

# Lines that tell only of the machine, the model and the course of the run.
_WHOLE = (
    *("header", "steps", "observed", "overridden", "imported", "symptom", "ending", "end", "compiled", "unsupported"),
    *("discarded", "resumed", "resumed-state", "job-resumed", "stack", "skipped", "stopped"),
)
_SHAPE = ("dtype", "shape", "nans", "infinities")
_SUMS = ("large", "crc", "norm", "sketch", "mean", "faint", "error")  # and no least or greatest value
_OF_A_RECORD = ("role", "stage", "step", "facts", "drew", "per_batch", "tied", "group", "part", "count")
_OF_AN_EVENT = (
    *("type", "number", "kind", "site", "step", "time", "sources", "stack", "guard", "blind", "own", "selects"),
    *("call", "within", "changes", "backward", "stream", "loader"),
)
_OF_ANY_VALUE = ("data", "learns", "whole", "file", "fixed", "partial", "hides", "withheld", "batch")
_OF_A_LARGE_VALUE = ("large", "form", "bits", "sketch", "norm", "mixed")
_OF_AN_OPERATOR = (
    *("name", "phase", "site", "forward", "inputs", "outputs", "after", "view", "random", "opaque", "varies"),
    *("given_infinity", "with_gradients"),
)
_OF_A_WARNING = ("doing",)  # any other text in one is taken for a path
_MARKS = {"inputs", "evaluation", "weights"}
_USUAL_ROUNDING = 1e-5

_NO_DATA = re.compile(r"None|torch\.\w+|(cpu|cuda|mps|meta)(:\d+)?|a random generator in state \w+")
_OUTLINE = re.compile(r"(a \w+ of )?[\w<>|]+\[[\d, ]*]|a \w+ image of \d+ by \d+|a (list|tuple|dict|set) of \d+|a \w+")
_TEXT_TYPE = re.compile(r"[<>|][US]\d+")  # NumPy's has the length of the longest
_MEAN = re.compile(r", mean [^,;]+")
_ROWS = re.compile(r"batch \d+ \d*")  # a checksum of the rows that a loader fetched
_KEY = re.compile(r"\[(?!\d]|[12]\d]|3[01]]|key \d+ of \d+]).*]", re.DOTALL)  # anything but a place in a list
_USUAL_KEYS = re.compile(
    r"(\['(x|y|out|aux|(input|output|target|label|image|feature|mask|logit|loss|hidden_state|attention)s?|"
    r"(input|position|token_type)_ids|attention_mask|pixel_values|last_hidden_state|pooler_output)']|\[[12]?\d])+"
)
_PHASES = ("train", "val", "test", "eval")


def _only(record: Mapping[str, Any], names: Iterable[str]) -> Record:
    return {name: record[name] for name in names if name in record}


class Withholder:
    """For one recording, in which a file or a curve has one stand-in throughout."""

    def __init__(self, *, keeps_log: bool) -> None:
        self._keeps_log = keeps_log
        self._numbers: dict[str, dict[Any, int]] = defaultdict(dict)
        self._run = _Survey(())
        self._process = 0
        self._site: Record | None = None
        self._rules: dict[str, Callable[[Record], Record | None]] = {
            **dict.fromkeys(_WHOLE, lambda line: line),
            "marks": self._marks,
            "printed": self._printed,
            "printed-line": self._printed,
            "warning": self._warning,
            "file": lambda line: {**line, "path": self._file(line["path"])},
            "saved": lambda line: {**line, "folder": self._file(line["folder"])},
            "interrupted": lambda line: {**line, "files": list(map(self._file, line["files"]))},
            "not-interrupted": lambda line: {**line, "missing": list(map(self._file, line["missing"]))},
            "replica": self._replica,
            "weights": self._weights,
            "close": self._close,
            "site": lambda line: _only(line, ("type", "key", "file", "line", "function", "code", "text")),
            "event": self._event,
            "watched": self._watched,
            "operators": self._operators,
            "excerpt": lambda line: {**_only(line, ("type", "harm", "left", "device", "narrow")), "code": []},
        }

    def begin_run(self, folder: Path) -> None:
        self._run, self._process = _Survey(folder.glob("close*.jsonl")), 0

    def begin_file(self, name: str) -> None:
        self._numbers["rows"], self._site = {}, None
        self._process += name.startswith("lines.")

    def keeps_marks(self, line: bytes) -> bool:
        """Told without parsing it, since a long job has gigabytes of them."""
        return not self._run.small_marks and b'"few"' not in line

    def passed(self, line: Record) -> Iterator[Record]:
        rule = self._rules.get(line["type"])
        if not (rule and (kept := rule(line))):
            return
        # A site waits for its first event, which tells if its text is a bare value that could be guessed from its hash.
        if self._site:
            yield {**self._site, "text": ""} if kept.get("kind") in ("constant", "display") else self._site
        self._site = kept if kept["type"] == "site" else None
        if not self._site:
            yield kept

    def _number(self, kind: str, thing: Any) -> int:
        return self._numbers[kind].setdefault(thing, len(self._numbers[kind]) + 1)

    def _file(self, path: str) -> str:
        return f"<path {self._number('file', path)}>"

    def _warning(self, line: Record) -> Record | None:
        def kept(name: str, value: Any) -> Any:
            if isinstance(value, list):
                return [kept(name, each) for each in value]
            if name == "cause":
                return str(value).partition(":")[0]  # an exception's type
            is_plain = value is None or isinstance(value, (int, float)) or name in _OF_A_WARNING
            return value if is_plain else self._file(str(value))

        if "note" not in line:  # format 1 had only the sentence
            return {"type": "warning", "text": "The probe gave a warning, whose words this recording withholds."}
        fields = {name: kept(name, value) for name, value in line["note"]["fields"].items()}
        return {"type": "warning", "note": {"code": line["note"]["code"], "fields": fields}}

    def _printed(self, line: Record) -> Record:
        """A curve is named after the word that was printed before its number, which may be anything."""
        name, curve = line["name"], str(line.get("curve", line["name"]))
        usual = (name.lower(), *(f"{phase}_{name}".lower() for phase in _PHASES))
        if self._keeps_log or curve.lower() in usual:
            return line
        return {**line, "curve": f"{name}_{self._number('curve', curve) + 1}"}

    def _marks(self, line: Record) -> Record:
        """A mark is a weighted sum, so that of a few values gives them away."""
        values = dict(line["values"])
        for name in _MARKS & values.keys():
            column = values[name]
            few = set(range(len(column)) if name in self._run.small_marks else line.get("few", {}).get(name, ()))
            values[name] = [None if row in few else mark for row, mark in enumerate(column)]
            if name == "evaluation" and values[name] != column:
                values["withheld_evaluation"] = [None if a is b else 1 for a, b in zip(column, values[name])]
        return {"type": "marks", "first": line["first"], "values": values}

    def _replica(self, line: Record) -> Record:
        kept = {name: crc for name, crc in line["parameters"].items() if name in self._run.large_state}
        return {"type": "replica", "parameters": kept}

    def _weights(self, line: Record) -> Record:
        tensors = [
            each if each["size"] >= LEAST and not self._run.is_thin else {**each, "sketch": "", "moved": 0.0}
            for each in line["tensors"]
        ]
        return {"type": "weights", "tensors": tensors}

    def _tensor(self, tensor: Record, *, is_loss: bool) -> Record:
        if self._run.shows(tensor, is_loss=is_loss):
            return _only(tensor, (*_SHAPE, *_SUMS))
        return {**_only(tensor, _SHAPE), "withheld": True, **_coarse(tensor, "error")}

    def _close(self, line: Record) -> Record:
        records: list[Record] = []
        checksums = {}
        places = [record["location"] for record in _located(line)]
        items = _without_keys([(place.get("module"), place.get("item", "")) for place in places])
        for record, item in zip(_located(line), items):
            kept = {**_only(record, _OF_A_RECORD), "location": {**record["location"], "item": item}}
            if tensor := record.get("tensor"):
                kept["tensor"] = self._tensor(tensor, is_loss=record["role"] == "loss")
                # A later record may name it. A withheld one goes by its place.
                checksums[tensor["crc"]] = kept["tensor"].setdefault("crc", -1 - len(records))
                kept.update({} if "withheld" in kept["tensor"] else _only(record, ("moved", "counts")))
            elif "same_as" in record:
                kept["same_as"] = checksums[record["same_as"]]
            records.append(kept)
        return {**_only(line, ("type", "windows", "partial")), "records": records}

    def _watched(self, line: Record) -> Record | None:
        if line["crc"] is not None and line["crc"] not in self._run.checksums:
            return None
        return {**_only(line, ("type", "event", "crc", "rank", "step")), "location": _only(line["location"], ["name"])}

    def _event(self, line: Record) -> Record:
        def renamed(part: Any) -> Any:
            if not isinstance(part, str):
                return part
            return _ROWS.sub(lambda rows: f"batch {self._process} {self._number('rows', rows[0])}", part)

        kept = {**_only(line, _OF_AN_EVENT), "visit": list(map(renamed, line["visit"])), "value": self._value(line)}
        return {**kept, "holder": renamed(line["holder"])} if "holder" in line else kept

    def _value(self, event: Record) -> Record:
        value, text = event["value"], event["value"]["text"]
        is_setting = event.get("changes") == "training" or event.get("holder", "").startswith("optimizer ")
        if is_setting or "stream" in event or value.get("fixed") or _NO_DATA.fullmatch(text):
            return dict(value)
        kept, outline = _only(value, _OF_ANY_VALUE), _OUTLINE.match(_TEXT_TYPE.sub("text", text))
        kept["text"] = outline[0] if outline else "some bytes" if text.endswith(" bytes") else text and "a value"
        is_loss = value.get("learns") and kept["text"].endswith(("[]", "[1]")) and value.get("norm") in self._run.losses
        if is_loss:
            return dict(value)
        if value.get("large") and not self._run.is_thin:
            mean = None if value.get("mixed") else _MEAN.search(text)
            return {**kept, **_only(value, _OF_A_LARGE_VALUE), "text": kept["text"] + (mean[0] if mean else "")}
        is_fetch = event["site"] is None and event["kind"] in ("fetch", "copy")
        if "bits" in value and (is_fetch or event["kind"] == "batch"):
            kept["batch"] = self._number("batch", value["bits"])  # ties it to its fetch, in a loader's worker
        return {**kept, "withheld": True} if "bits" in value else kept

    def _operators(self, line: Record) -> Record:
        losses = {end["input"]["value"] for end in line["ends"] if end["role"] == "loss" and "input" in end}
        values = [self._tensor(value, is_loss=place in losses) for place, value in enumerate(line["values"])]

        def operator(found: Record) -> Record:
            is_small = any("withheld" in values[place] for place in found["outputs"])
            rounding = _coarse(found, "rounding") if is_small else _only(found, ["rounding"])
            return {**_only(found, _OF_AN_OPERATOR), **rounding, "scalars": "[]" if found["scalars"] == "[]" else None}

        def end(found: Record, name: str) -> Record:
            is_shown = "input" in found and "withheld" not in values[found["input"]["value"]]
            return {**_only(found, ("role", "input", *("gap", "size") * is_shown)), "name": name}

        names = _without_keys([(each["role"], each["name"]) for each in line["ends"]])
        kept = {"values": values, "operators": list(map(operator, line["operators"]))}
        kept["ends"] = list(map(end, line["ends"], names))
        return {**_only(line, ("type", "step", "partial", "exhausted", "sites")), **kept}


class _Survey:
    """What a run's closeup says of all its tensors."""

    def __init__(self, paths: Iterable[Path]) -> None:
        steps = [_located(line) for path in paths for line in records_in(path, '"close"')]
        tensors = [record for step in steps for record in step if record.get("tensor")]
        # A model's weights follow from its seed, so all that it makes of a few values can be solved for those.
        self.is_thin = not tensors or any(map(_has_thin_pass, steps))
        has_small_input = any(each["role"] == "input" and not each["tensor"].get("large") for each in tensors)
        self.small_marks = _MARKS if self.is_thin else {"inputs"} if has_small_input else set()
        shown = [each for each in tensors if self.shows(each["tensor"], is_loss=each["role"] == "loss")]
        self.checksums = {each["tensor"]["crc"] for each in shown}
        self.losses = {each["tensor"]["norm"] for each in shown if each["role"] == "loss"}
        self.large_state = {each["location"].get("name") for each in shown if each["role"] == "update"}

    def shows(self, tensor: Record, *, is_loss: bool) -> bool:
        """A loss is a point of a curve."""
        is_point = is_loss and math.prod(tensor["shape"]) == 1
        return not self.is_thin and "withheld" not in tensor and bool(tensor.get("large") or is_point)


def _located(close: Record) -> list[Record]:
    """Format 1 had a sentence in place of each location, and that may quote a key."""
    return [record for record in close["records"] if "location" in record]


def _has_thin_pass(step: list[Record]) -> bool:
    """Whether some call of a model was given only small tensors. With no module, the whole step counts as one call."""

    def called(record: Record) -> str | None:
        return record["location"]["module"] if record["location"]["role"] == "input" else None

    calls = [list(given) for module, given in groupby(step, called) if module is not None]
    for given in calls or [[record for record in step if record["role"] == "target"]]:
        tensors = [(record["role"], record["tensor"]) for record in given if record.get("tensor")]
        has_small_data = any(role != "inner" and not tensor.get("large") for role, tensor in tensors)
        if has_small_data and not any(tensor.get("large") and tensor["norm"] for _, tensor in tensors):
            return True
    return False


def _without_keys(places: list[tuple[Any, str]]) -> list[str]:
    """Each is its owner and a place such as `['mask']`. A key may be a name, so all but the usual are numbered."""
    keys = [(found := _KEY.search(place)) and not _USUAL_KEYS.fullmatch(found[0]) and found[0] for _, place in places]
    owned: dict[Any, set[str]] = defaultdict(set)
    for (owner, _), key in zip(places, keys):
        owned[owner].update([key] if key else ())
    return [
        place.replace(key, f"[key {sorted(owned[owner]).index(key) + 1} of {len(owned[owner])}]") if key else place
        for (owner, place), key in zip(places, keys)
    ]


def _coarse(record: Record, name: str) -> Record:
    """How a small value was rounded would confirm a guess at it, so only an unusual error is kept, to one digit."""
    return {name: float(f"{record[name]:.0e}")} if record.get(name, 0.0) > _USUAL_ROUNDING else {}
