"""Reads `axes`, `include` and `exclude`, which share their names and values."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, suggestion
from orchestrator.matrix import values
from orchestrator.matrix.axes import (
    COMMAND,
    KINDS,
    KINDS_UNLESS_IN_COMMAND,
    PACKAGE,
    PLACEHOLDER,
    VARIABLE,
    canonical_axis,
    kind_of,
)
from orchestrator.matrix.keys import KEYS, VARIABLE_NAME
from orchestrator.redaction import MASK, is_secret_name, redact, secret_values
from orchestrator.yaml_tree import YamlNode, shown

MAX_AXES = 100
RESERVED = {
    "seed": "Give seeds with the `seeds` key.",
    "repeat": "Give repeats with the `repeats` key.",
    "device": "Call the axis `backend`, and {device} is filled from it.",
    "out": "{out} is the cell's output folder, so choose another name.",
}


def spelled_as_in_command(name: str, in_command: Sequence[str]) -> str:
    """The name in the letter case of its placeholder, if it has one."""
    return name if name in in_command else next((other for other in in_command if other.lower() == name.lower()), name)


def varied_commands(keys: Mapping[str, YamlNode]) -> list[tuple[str, ...]]:
    """Those that axes and `include` give. They are read first, since their placeholders say what other axes mean."""

    def within(node: YamlNode, name: str = "") -> Iterator[tuple[str, ...]]:
        if isinstance(node.value, dict):
            yield from (found for key, item in node.value.items() for found in within(item, key))
        elif isinstance(node.value, list):
            yield from (found for item in node.value for found in within(item, name))
        elif name.lower() == "command":
            yield values.command(node, name)

    return [found for key in ("axes", "include") if key in keys for found in within(keys[key])]


class AxisReader:
    def __init__(self, placeholders: Sequence[str], secrets: Sequence[str] = ()) -> None:
        self._secrets = list(secrets)
        self._in_command = list(dict.fromkeys(canonical_axis(name) for name in placeholders))
        self._spellings: dict[str, dict[Hashable, str]] = {}
        self._known: set[tuple[str, str]] = set()
        self._groups: dict[str, dict[str, dict[str, str]]] = {}
        self._set_by: dict[str, str] = {}  # a setting -> the axis whose values set it

    def fields(self, keys: Mapping[str, YamlNode], removed: Sequence[str]) -> dict[str, Any]:
        """`removed` are the axes that `--set axes.NAME=` took out, whose `exclude` rules go with them."""
        listed = values.entries(keys["axes"], "axes", self.name) if "axes" in keys else {}
        axes = {axis: self._values(axis, node) for axis, node in listed.items()}
        gone = {self.name(axis) for axis in removed} - set(axes)
        include = [self._rule(rule) for rule in self._rules(keys, "include")]
        exclude = [self._exclusion(rule, axes) for rule in self._rules(keys, "exclude") if gone.isdisjoint(rule)]
        self._check_set_once([listed, *self._rules(keys, "include")])
        environments = self._spellings.get("environment", {})
        commands = self._spellings.get("command", {})
        return {
            "commands": {value: words for words, value in commands.items() if isinstance(words, tuple)},
            "axes": axes,
            "groups": self._groups,
            "include": tuple(include),
            "exclude": tuple(exclude),
            "environment_paths": {value: path for path, value in environments.items() if isinstance(path, Path)},
        }

    def name(self, key: str) -> str:
        axis = canonical_axis(key)
        if kind_of(axis, [axis]) is not PLACEHOLDER:
            return axis
        axis = spelled_as_in_command(axis, self._in_command)
        return axis.lower() if axis.lower() in KINDS_UNLESS_IN_COMMAND and axis not in self._in_command else axis

    def _group(self, axis: str, node: YamlNode) -> tuple[str, ...]:
        """An axis whose values are names, each for several settings."""
        example = f"`{axis}: {{whole: {{batch: 32, accum: 1}}, split: {{batch: 8, accum: 4}}}}`"
        if kind_of(axis, self._in_command) is not PLACEHOLDER or axis.lower() in RESERVED:
            raise values.wrong(node, axis, "a list (an axis that sets several things needs a name of your own)")
        self._groups[axis] = {}
        self._declare(axis, node)
        for name, entry in values.entries(node, axis).items():
            if not (isinstance(entry.value, dict) or entry.blank):
                raise entry.error(f"{shown(name)} should hold the settings that it stands for, as in {example}.")
            settings = values.entries(entry, f"{axis}.{name}", self.name)
            for setting, value in settings.items():
                if (other := self._set_by.setdefault(setting, axis)) != axis:
                    raise value.error(f"both {shown(other)} and {shown(axis)} set {shown(setting)}. Keep it in one.")
            self._groups[axis][name] = self._rule(settings)
        if not any(self._groups[axis].values()):
            raise node.error(f"the axis {shown(axis)} sets nothing. Write a list of values, or {example}.")
        return tuple(self._groups[axis])

    def _check_set_once(self, mappings: Sequence[Mapping[str, YamlNode]]) -> None:
        for mapping in mappings:
            for axis in mapping.keys() & self._set_by.keys():
                raise mapping[axis].error(
                    f"{shown(axis)} is set by the axis {shown(self._set_by[axis])} too. Give it in one place."
                )

    def _values(self, axis: str, node: YamlNode) -> tuple[str, ...]:
        if isinstance(node.value, dict):
            return self._group(axis, node)
        self._declare(axis, node)
        if node.value in ("", []) and not node.quoted:
            raise node.error(f"the axis {shown(axis)} has no values. List them, as in `{axis}: [a, b]`.")
        if isinstance(node.value, str) and "," in node.value and not node.quoted:
            raise node.error(f"is {shown(node.value)} one value or several? Put a list in [ ], or one value in quotes.")
        listed = node.value if isinstance(node.value, list) else [node]
        return tuple(dict.fromkeys(self._value(axis, item) for item in listed))

    def _value(self, axis: str, node: YamlNode) -> str:
        """The first spelling of this value, so that `CPU` in a rule matches `cpu` on the axis."""
        word, kind = values.text(node, axis), kind_of(axis, self._in_command)
        if axis in self._groups and word not in self._groups[axis]:
            raise values.wrong(node, axis, f"one of {', '.join(self._groups[axis])}")
        # A value means one thing throughout, also a path of the file's that a flag repeats from another folder.
        if (axis, word) in self._known:
            return word
        if not node.quoted and re.fullmatch(r"[\d.e+-]+(;\s*[\d.e+-]+)+", word):
            raise node.error(f"{shown(word)} looks like decimal commas or semicolons. Write a list as [0.1, 0.01].")
        if kind is VARIABLE and is_secret_name(axis[4:]) and word in secret_values({axis[4:]: word}):
            raise node.error(f"{shown(axis)} looks like a secret, and reports show an axis's values. Move it to `env`.")
        try:
            meaning = kind.meaning(node, axis)
        except InputError:
            if not (kind.script_may_apply and axis in self._in_command):
                raise
            meaning = word
        if kind is COMMAND:
            word = self._label(values.command(node, axis))
        first = self._spellings[axis].setdefault(meaning, word)
        self._known.add((axis, first))
        return first

    def _label(self, command: tuple[str, ...]) -> str:
        """Values are shown everywhere, so a secret is known by a stand-in."""
        words = [redact(word, self._secrets) for word in command]
        mark = hashlib.sha256(os.fsencode("\0".join(command))).hexdigest()[:4]
        line = values.command_line(words)
        return line if tuple(words) == command else line.replace(MASK, f"{MASK}#{mark}")

    def _declare(self, axis: str, node: YamlNode) -> None:
        if axis in self._spellings:
            return
        if len(self._spellings) == MAX_AXES:
            raise node.error(f"this matrix is over the limit of {MAX_AXES} axes. Split it.")
        if problem := self._name_problem(axis):
            raise node.error(problem)
        self._spellings[axis] = {}

    def _name_problem(self, axis: str) -> str | None:
        kind = kind_of(axis, self._in_command)
        if axis.lower() in RESERVED:
            return f"{shown(axis)} can't be an axis. {RESERVED[axis.lower()]}"
        if kind is PACKAGE and not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", axis[4:]):
            return f"{shown(axis)} names no package. Write it as in pkg.numpy."
        if kind is VARIABLE and not VARIABLE_NAME.fullmatch(axis[4:]):
            return f"{shown(axis)} names no variable. Write it as in env.PYTHONHASHSEED."
        if kind is PLACEHOLDER and axis not in (*self._in_command, *self._groups):
            return f"the axis {shown(axis)} fills nothing in the command.{self._fix_for_unused(axis)}"
        return None

    def _fix_for_unused(self, axis: str) -> str:
        if axis.lower() in KEYS:
            return f" If you meant the key '{axis.lower()}', move it out of `axes`."
        prefix, dot, rest = axis.partition(".")
        prefixed = [f"pkg.{rest}", f"env.{rest}"] if dot and len(prefix) <= 8 else []
        own = [name for name in self._in_command if name not in RESERVED]
        nearest = suggestion(axis[:200], [*KINDS, *KINDS_UNLESS_IN_COMMAND, *own, *prefixed])
        return (
            f"{nearest} Otherwise add {{{axis}}} to it, or write pkg.{axis} for a package or env.{axis} for a variable."
        )

    def _rules(self, keys: Mapping[str, YamlNode], what: str) -> list[dict[str, YamlNode]]:
        rules = []
        for node in rule_nodes(keys[what], what) if what in keys else []:
            rules.append(values.entries(node, what, self.name))
            if not rules[-1]:
                raise node.error(f"this rule of '{what}' names no axis. Write it as in {{backend: cpu}}.")
        return rules

    def _rule(self, rule: dict[str, YamlNode]) -> dict[str, str]:
        for axis, node in rule.items():
            self._declare(axis, node)
        return {axis: self._value(axis, node) for axis, node in rule.items()}

    def _exclusion(self, rule: dict[str, YamlNode], axes: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
        for axis, node in rule.items():
            if axis not in axes:
                fix = suggestion(axis[:200], axes) or " Remove it from the rule."
                raise node.error(f"'exclude' names {shown(axis)}, which isn't under `axes`.{fix}")
        return self._rule(rule)


def rule_nodes(node: YamlNode, what: str) -> list[YamlNode]:
    if isinstance(node.value, str):
        raise values.wrong(node, what, "a list of rules, as in [{backend: cpu, precision: bf16}]")
    return node.value if isinstance(node.value, list) else [node]
