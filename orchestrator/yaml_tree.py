"""YAML as a tree of text that remembers its places. Nothing is typed here, so `3.10` and `on` keep their spelling."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 500_000

# A long text counts as several values, or aliases of one could fill the memory.
_CHARACTERS_A_VALUE = 64
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_HARMLESS_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge)")
_UNUSABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels. Check the brackets."
_SYNTAX_FIX = "Check the indentation and the brackets, and quote a value that holds ': ' or starts with a symbol."


@dataclass(frozen=True, slots=True)
class YamlNode:
    value: str | list[YamlNode] | dict[str, YamlNode]
    place: str  # "matrix.yaml, line 3" or "--set seeds"; a mapping's value stands at its key's place
    folder: Path  # what a path written here is relative to
    quoted: bool = False

    @property
    def blank(self) -> bool:
        return self.value == "" or (not self.quoted and self.value in ("~", "null", "Null", "NULL"))

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    def holding(self, value: str | list[YamlNode] | dict[str, YamlNode]) -> YamlNode:
        return YamlNode(value, self.place, self.folder, self.quoted)


def shown(text: str) -> str:
    """A user's text as a message quotes it: on one line, and short."""
    return repr(text if len(text) <= 120 else f"{text[:117]}...")


def parse(text: str, folder: Path, place_of: Callable[[int], str]) -> YamlNode:
    """`place_of` names a line, counted from 1."""
    try:
        return _Builder(yaml.parse(text, Loader=_LOADER), folder, place_of).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, place_of) from error
    except (yaml.YAMLError, UnicodeError) as error:
        odd = next((i for i, letter in enumerate(text) if not (letter.isprintable() or letter in "\t\n")), 0)
        line = text.count("\n", 0, odd) + 1
        raise InputError(f"{place_of(line)}: YAML can't hold the character {text[odd]!a}. Remove it.") from error


def _syntax_error(error: yaml.MarkedYAMLError, text: str, place_of: Callable[[int], str]) -> InputError:
    lines = text.rstrip("\n").split("\n")
    found_at = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if re.match(r" *\t", lines[found_at]):
        return InputError(f"{place_of(found_at + 1)}: this line is indented with a tab. YAML needs spaces.")
    if "nesting depth" in (error.problem or ""):  # libyaml's own limit, reached as it looks ahead
        return InputError(f"{place_of(found_at + 1)}: {_TOO_DEEP}")
    # An open bracket or quote is noticed lines later than it was made.
    if error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        found_at = min(error.context_mark.line, found_at)
    return InputError(f"{place_of(found_at + 1)}: this isn't valid YAML ({error.problem}). {_SYNTAX_FIX}")


@dataclass
class _Builder:
    """Builds from the parser's events, so that a limit stops the reading as soon as it is passed."""

    events: Iterator[Any]
    folder: Path
    place_of: Callable[[int], str]
    size: int = 0
    anchors: dict[str, tuple[YamlNode, int]] = field(default_factory=dict)

    def document(self) -> YamlNode:
        roots = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and not (root := self._node(event, 1)).blank:
                roots.append(root)
            if len(roots) > 1:
                raise roots[1].error("a second YAML document starts here. Keep one document a file.")
        return roots[0] if roots else YamlNode("", self.place_of(1), self.folder)

    def _node(self, event: Any, depth: int) -> YamlNode:
        here = YamlNode("", self.place_of(event.start_mark.line + 1), self.folder)
        if depth > MAX_DEPTH:
            raise here.error(_TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), here)
        if event.tag and not _HARMLESS_TAG.fullmatch(event.tag):
            raise here.error(f"orch has no use for the YAML tag {shown(event.tag)}. Remove it, or quote the value.")
        size_before = self.size
        self._count(1, here)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, here)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = here.holding(list(self._children(depth)))
        else:
            node = here.holding(_mapping(self._children(depth)))
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - size_before
        return node

    def _children(self, depth: int) -> Iterator[YamlNode]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _scalar(self, event: Any, here: YamlNode) -> YamlNode:
        self._count(len(event.value) // _CHARACTERS_A_VALUE, here)
        if odd := _UNUSABLE.search(event.value):
            raise here.error(f"no command or path can hold the character {odd[0]!a}. Remove it.")
        return YamlNode(event.value, here.place, here.folder, quoted=bool(event.style))

    def _alias(self, anchor: str, here: YamlNode) -> YamlNode:
        if anchor not in self.anchors:
            raise here.error(f"no anchor &{anchor} is complete before this alias. If the * is text, quote the value.")
        node, size = self.anchors[anchor]
        self._count(size, here)
        return node

    def _count(self, values: int, here: YamlNode) -> None:
        self.size += values
        if self.size > MAX_VALUES:
            raise here.error(f"with its aliases expanded, this is over the limit of {MAX_VALUES:,} values. Trim it.")


def _mapping(children: Iterator[YamlNode]) -> dict[str, YamlNode]:
    entries: dict[str, YamlNode] = {}
    for key in children:
        value = next(children)
        if not isinstance(key.value, str):
            raise key.error("a key must be a name, not a list or a mapping. Quote a value that starts with '{'.")
        name = key.value.strip()
        if name in entries:
            raise repeated_key(name, key, entries[name])
        entries[name] = YamlNode(value.value, key.place, value.folder, value.quoted)
    if merge := entries.pop("<<", None):
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise merge.error("'<<' merges mappings. Give it the alias of one.")
            entries = source.value | entries
    return entries


def repeated_key(name: str, again: YamlNode, first: YamlNode) -> InputError:
    return again.error(f"the key {shown(name)} is repeated (first at {first.place}). Keep one.")
