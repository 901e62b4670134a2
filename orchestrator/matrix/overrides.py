"""Applies `--set`, `--axis` and `--seeds` to a file's keys, before anything is validated."""

import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import InputError, suggestion
from orchestrator.matrix import values
from orchestrator.matrix.axes import KINDS, PLACEHOLDER, canonical_axis, kind_of
from orchestrator.matrix.axis_reading import rule_nodes
from orchestrator.matrix.keys import KEYS
from orchestrator.yaml_tree import YamlNode, parse, shown


def key_spelling(name: str) -> str:
    return name.lower().replace("-", "_")


def unknown_key(name: str, node: YamlNode, *, axis_form: str) -> InputError:
    if kind_of(canonical_axis(name)) is not PLACEHOLDER:
        return node.error(f"{shown(name)} is an axis, not a key. Write it as {axis_form}.")
    fix = suggestion(name[:200], KEYS) or suggestion(name[:200], KINDS) or f" The keys are {', '.join(KEYS)}."
    return node.error(f"unknown key {shown(name)}.{fix}")


class Overrides:
    def __init__(self, keys: dict[str, YamlNode], command: Sequence[str] = ()) -> None:
        self.keys = keys
        self._command = command or [repr(keys["command"].value) if "command" in keys else ""]
        written = keys["axes"].value if "axes" in keys else {}
        self._written_axes = dict(written) if isinstance(written, dict) else {}
        self.removed_axes: list[str] = []

    def add_axes(self, flags: Sequence[str]) -> None:
        """Flags that name one axis add up, and together replace the file's values."""
        listed: dict[str, list[YamlNode]] = {}
        for flag in flags:
            name, node = _split("--axis", flag, "torch=1.13.1,2.0.1")
            self._set_axis(name, node, listed.setdefault(canonical_axis(name), []))

    def compare_with(self, other: str) -> str:
        """Makes the first axis of `other` and the matrix's own command. Returns `other` in its usual spelling."""
        node, axes = YamlNode(other, "--against", Path.cwd(), quoted=True), self._entries("axes")
        if "command" not in self.keys or _existing_name("axes", "command", axes) in axes:
            raise node.error("it needs one command to compare. Give that after --, and no `command` axis.")
        first, second = (values.command_line(values.command(each, "command")) for each in (node, self.keys["command"]))
        if first == second:
            raise node.error("the two commands are the same. Give it the other program, which is taken to be right.")
        if "{command}" in f"{first} {second}".lower():
            raise node.error("it varies the axis `command`, so no command can hold {command}. Rename the placeholder.")
        sides = node.holding([node.holding(first), self.keys["command"].holding(second)])
        self.keys["axes"] = node.holding({"command": sides} | axes)
        return first

    def _fills_command(self, name: str) -> bool:
        """A placeholder's value is text, whatever brackets it has."""
        return any(f"{{{name}}}".lower() in word.lower() for word in self._command)

    def _set_axis(self, name: str, node: YamlNode, given: list[YamlNode]) -> None:
        """On an axis whose values each set several things, a list chooses among them."""
        if re.match(r"\s*\{[^{}]*\{", str(node.value)) and not self._fills_command(name):
            self._set_entry("axes", name, _structured(node, "{"))
            return
        given += values.items(_structured(node, "["), name)
        known = self._written_axes.get(_existing_name("axes", name, self._written_axes))
        if known and isinstance(group := known.value, dict):
            chosen = [values.text(item, name).strip() for item in given]
            if unknown := [value for value in chosen if value not in group]:
                raise values.wrong(node.holding(unknown[0]), name, f"one of {', '.join(group)}")
            self._set_entry("axes", name, node.holding({value: group[value] for value in chosen}))
        else:
            self._set_entry("axes", name, node.holding(given))

    def set_seeds(self, seeds: str) -> None:
        self.keys["seeds"] = _structured(YamlNode(seeds, "--seeds", Path.cwd()), "[{")

    def set(self, flag: str) -> None:
        name, node = _split("--set", flag, "seeds=3")
        top, dot, entry = name.partition(".")
        key = key_spelling(top)
        if key not in KEYS:
            raise unknown_key(name if dot and key == "pkg" else top, node, axis_form=f"--set axes.{name}=...")
        if dot and (KEYS[key].form != "mapping" or not entry):
            raise node.error(f"'{key}' has no entry {shown(entry)}. Write --set {key}=VALUE.")
        if not dot:
            self._set_key(key, node)
        elif key == "slurm":
            group, _, name = entry.partition(".")
            known = values.entries(self._entries(key).get(group, node.holding("")), group) if name else {}
            self._set_entry(key, group, node.holding(known | {name: node}) if name else _structured(node, "[{"))
        elif key != "axes":
            self._set_entry(key, entry, node)
        elif node.value:
            self._set_axis(entry, node, [])
        else:
            self._remove_axis(entry, node)

    def _set_key(self, key: str, node: YamlNode) -> None:
        form = KEYS[key].form
        if form != "text":
            node = _structured(node, "[{")
        if form == "rules" and not node.blank and node.value and key in self.keys:
            node = node.holding([*rule_nodes(self.keys[key], key), *rule_nodes(node, key)])
        if node.blank:
            self.keys.pop(key, None)
        else:
            self.keys[key] = node

    def _set_entry(self, key: str, name: str, node: YamlNode) -> None:
        entries = self._entries(key)
        entries[_existing_name(key, name, entries)] = node
        self.keys[key] = node.holding(entries)

    def _remove_axis(self, name: str, node: YamlNode) -> None:
        entries = self._entries("axes")
        existing = _existing_name("axes", name, entries)
        if existing not in entries:
            raise node.error(f"there is no such axis to remove.{suggestion(name, entries) or ' Give its values.'}")
        del entries[existing]
        self.keys["axes"] = node.holding(entries)
        self.removed_axes.append(existing)

    def _entries(self, key: str) -> dict[str, YamlNode]:
        """The key's present value as a mapping that one entry can be added to."""
        node = self.keys.get(key)
        if node is None or key in ("seeds", "design"):
            return {}
        if key == "tolerance" and isinstance(node.value, str):
            return {"*": node}
        if key == "checkpoint" and isinstance(node.value, str):
            return {"path": node}
        if key != "metrics" or isinstance(node.value, dict):
            return values.entries(node, key)
        named: dict[str, YamlNode] = {}
        for item in values.items(node, key):
            named |= item.value if isinstance(item.value, dict) else {values.text(item, key): item.holding("")}
        return named


def _existing_name(key: str, name: str, entries: dict[str, YamlNode]) -> str:
    # Letter case tells variables and printed names apart, and nothing else.
    if name in entries or key in ("env", "metrics") or name.lower().startswith("env."):
        return name
    wanted = canonical_axis(name).lower()
    return next((other for other in entries if canonical_axis(other).lower() == wanted), name)


def _split(option: str, flag: str, example: str) -> tuple[str, YamlNode]:
    name, equals, value = flag.partition("=")
    if not equals or not name.strip() or "\0" in flag:
        raise InputError(f"{option} {shown(name)}: write a name, = and a value, as in {option} {example}.")
    return name.strip(), YamlNode(value, f"{option} {name.strip()}", Path.cwd())


def _structured(node: YamlNode, openers: str) -> YamlNode:
    """The flag's value as inline YAML, if it starts with one of the brackets in `openers`."""
    value = str(node.value).strip()
    return parse(value, node.folder, lambda _: node.place) if value.startswith(tuple(openers)) else node
