"""The keys in which two versions of a YAML, JSON or TOML file differ. Undoing one leaves the rest of the text alone."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import tomlkit
import yaml

Key = tuple[str, ...]
Values = dict[Key, tuple[str | None, str | None]]  # on each side that has the key


@dataclass
class _Node:
    """Unlike PyYAML's, an alias is a node of its own, and a block ends where its last value does."""

    start: int
    end: int
    column: int
    content: list[object]
    entries: dict[str, tuple["_Node", "_Node"]] = field(default_factory=dict)  # of a mapping: its keys and values
    items: list["_Node"] = field(default_factory=list)
    is_flow: bool = False


class YamlEdits:
    """JSON is YAML too. Raises ValueError unless both texts are one mapping."""

    def __init__(self, good: str, bad: str) -> None:
        self._good, self._bad = good, bad
        self._roots = _root_of(good), _root_of(bad)
        self.values: Values = dict(self._differences(*self._roots, ()))

    def _differences(self, good: _Node, bad: _Node, key: Key) -> Iterator[tuple[Key, tuple[str | None, str | None]]]:
        for name, one, other in _children(good, bad):
            if one and other and _children(one, other):
                yield from self._differences(one, other, (*key, name))
            elif not (one and other and one.content == other.content):
                texts = ((self._good, one), (self._bad, other))
                old, new = (_shown(text, node) if node else None for text, node in texts)
                yield (*key, name), (old, new)

    def undone(self, keys: Collection[Key]) -> str:
        bad = self._roots[1]
        return self._bad[: bad.start] + self._written(*self._roots, (), keys) + self._bad[bad.end :]

    def _written(self, good: _Node, bad: _Node, key: Key, keys: Collection[Key]) -> str:
        spans = {name: (label.start, value.end) for name, (label, value) in bad.entries.items()}
        spans |= {str(number): (item.start, item.end) for number, item in enumerate(bad.items)}
        starts, ends = ([span[side] for span in spans.values()] for side in (0, 1))
        gaps = dict(zip(list(spans)[1:], (self._bad[a:b] for a, b in zip(ends, starts[1:], strict=False)), strict=True))
        column = next(iter(bad.entries.values()))[0].column if bad.entries else 0
        newline = "\r\n" if "\r\n" in self._bad else "\n"
        on_lines = not bad.is_flow or "\n" in self._bad[bad.start : starts[0]]
        usual = "," * bad.is_flow + (
            newline + self._bad[starts[0] - column : starts[0]].replace("-", " ") if on_lines else " "
        )
        parts = []
        for name, one, other in _children(good, bad):
            own, text = (*key, name), self._bad[slice(*spans.get(name, (0, 0)))]
            if own in keys:
                text = self._entry(good, name, column).replace("\r\n", "\n").replace("\n", newline) if one else ""
            elif one and other and any(each[: len(own)] == own for each in keys):
                text = self._bad[spans[name][0] : other.start] + self._written(one, other, own, keys)
            parts += [gaps.get(name, usual), text] if text else []
        return self._bad[bad.start : starts[0]] + "".join(parts[1:]) + self._bad[ends[-1] : bad.end]

    def _entry(self, mapping: _Node, name: str, column: int) -> str:
        label, value = mapping.entries[name]
        text = self._good[label.start : value.end]
        return text if column == label.column else re.sub(rf"\n {{0,{label.column}}}", "\n" + " " * column, text)


def _shown(text: str, node: _Node) -> str:
    if node.items:
        return f"[{', '.join(_shown(text, item) for item in node.items)}]"
    return " ".join(text[node.start : node.end].split())


def _children(good: _Node, bad: _Node) -> list[tuple[str, _Node | None, _Node | None]]:
    """Empty where the two can only be exchanged whole."""
    if bad.is_flow and not good.is_flow:
        return []
    if good.entries.keys() & bad.entries.keys():
        names = list(bad.entries)
        for before, name in zip([None, *good.entries], good.entries, strict=False):
            if name not in names:
                names.insert(names.index(before) + 1 if before is not None else 0, name)
        sides = [{name: value for name, (_, value) in side.entries.items()} for side in (good, bad)]
        return [(name, sides[0].get(name), sides[1].get(name)) for name in names]
    pairs = list(zip(good.items, bad.items, strict=False))
    is_parallel = all(one.content == other.content or _children(one, other) for one, other in pairs)
    is_parallel = is_parallel and len(good.items) == len(bad.items)
    return [(str(number), *pair) for number, pair in enumerate(pairs) if is_parallel]


def _root_of(text: str) -> _Node:
    try:
        events = list(yaml.parse(text.replace("\t", " "), Loader=yaml.SafeLoader))  # JSON may be indented by tabs
    except yaml.YAMLError as error:
        raise ValueError("it isn't YAML") from error
    if sum(isinstance(event, yaml.DocumentStartEvent) for event in events) != 1:
        raise ValueError("it isn't one document")
    return _node(events[2], iter(events[3:]), text)


def _node(first: Any, events: Iterator[Any], text: str) -> _Node:
    start, end = first.start_mark, first.end_mark
    content: list[object] = [first.anchor, getattr(first, "tag", None), getattr(first, "value", type(first))]
    node = _Node(start.index, end.index, start.column, content)
    if isinstance(first, yaml.CollectionStartEvent):
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            node.items.append(_node(event, events, text))
        node.is_flow = bool(first.flow_style)
        node.end = vars(event)["end_mark"].index if node.is_flow else node.items[-1].end
        content += [item.content for item in node.items]
        if isinstance(first, yaml.MappingStartEvent):
            pairs = zip(node.items[::2], node.items[1::2], strict=True)
            node.entries, node.items = {str(label.content[2]): (label, value) for label, value in pairs}, []
    elif isinstance(first, yaml.ScalarEvent):
        node.end = node.start + len(text[node.start : node.end].rstrip())
        # Quotes count only where they make text of a number or a switch.
        content.append(yaml.resolver.Resolver().resolve(yaml.ScalarNode, first.value, first.implicit))
        content.append(bool(first.style and re.fullmatch(r"[-+\d.eE]+", first.value)))
    return node


class TomlEdits:
    """Raises ValueError unless both texts are TOML."""

    def __init__(self, good: str, bad: str) -> None:
        self._good, self._bad = good, bad
        self.values: Values = dict(_differences(tomlkit.parse(good).unwrap(), tomlkit.parse(bad).unwrap(), ()))

    def undone(self, keys: Collection[Key]) -> str:
        document = tomlkit.parse(self._bad)
        for *path, last in keys:
            tables: list[Any] = [tomlkit.parse(self._good), document]
            for name in path:
                holder, tables = tables[1], [table[name] for table in tables]
            if last in tables[0]:
                tables[1][last] = tables[0][last]
            elif path and len(tables[1]) == 1:
                holder[path[-1]] = {}  # a table with no heading of its own would go with its last key
            else:
                del tables[1][last]
        return document.as_string()


def _differences(
    good: Mapping[str, Any], bad: Mapping[str, Any], key: Key
) -> Iterator[tuple[Key, tuple[str | None, str | None]]]:
    for name in {**bad, **good}:
        one, other = good.get(name), bad.get(name)
        if isinstance(one, dict) and isinstance(other, dict):
            yield from _differences(one, other, (*key, name))
        elif repr(one) != repr(other):
            old, new = (
                None if each is None else " ".join(tomlkit.item(each).as_string().split()) for each in (one, other)
            )
            yield (*key, name), (old, new)
