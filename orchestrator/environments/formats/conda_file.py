"""conda's environment.yml."""

import re
import textwrap

from orchestrator.environments.formats.builder import LINE_LIMIT, DescriptionBuilder, quoted
from orchestrator.environments.formats.conda import add_conda_spec, channel_named
from orchestrator.environments.formats.requirements import read_requirements
from orchestrator.errors import InputError, suggestion
from orchestrator.redaction import MASK, is_secret_name, redact
from orchestrator.yaml_tree import YamlNode, parse

_KEYS = ("name", "channels", "dependencies", "prefix", "variables", "platforms", "category", "channel_priority")
_FIRST_KEY = re.compile(r"^[ \t]*(name|channels|dependencies)[ \t]*:", re.IGNORECASE | re.MULTILINE)
_SIGN = re.compile(r"^[ \t]*(channels|dep[a-z]{6,11})[ \t]*:[ \t]*($|[\[#&])", re.IGNORECASE | re.MULTILINE)


def is_conda_file(text: str) -> bool:
    return bool(_SIGN.search(text))


def read_conda_file(text: str, builder: DescriptionBuilder) -> None:
    sections = _mapping(
        parse(_without_title(text), builder.source.parent, lambda line: f"{builder.source}, line {line}")
    )
    for key, node in sections.items():
        if key not in _KEYS and (nearest := suggestion(key[:100], ("dependencies", "variables"))):
            raise node.error(f"conda has no key {quoted(key)}.{nearest}")
    if "dependencies" not in sections:
        raise InputError(f"{builder.source} has no `dependencies`. Write it with `conda env export`.")
    if channels := sections.get("channels"):
        builder.channels += (channel_named(_text(channel), builder) for channel in _channels(channels))
    pip_lines = []
    for entry in _items(sections["dependencies"]):
        if isinstance(entry.value, str):
            add_conda_spec(_text(entry), entry.place, builder)
        elif list(section := _mapping(entry)) == ["pip"]:
            pip_lines += [(line.place, _text(line)) for line in _items(section["pip"])]
        else:
            raise entry.error("only `pip:` can start a list among the dependencies.")
    read_requirements(pip_lines, builder.source.parent, builder)
    if "variables" in sections and isinstance(variables := sections["variables"].value, dict):
        builder.variables = {
            name: MASK if is_secret_name(name) else redact(_text(value), []) for name, value in variables.items()
        }


def _without_title(text: str) -> str:
    if first := _FIRST_KEY.search(text):  # a title or a shell prompt above it is blanked, which keeps line numbers
        above = text[: first.start()].split("\n")[:-1]
        if not any(re.match(r"\s*(variables|prefix)\s*:", line) for line in above):
            text = "\n" * len(above) + text[first.start() :]
    return textwrap.dedent(text.expandtabs(2))


def _mapping(node: YamlNode) -> dict[str, YamlNode]:
    if not isinstance(node.value, dict):
        raise node.error("this isn't laid out as an environment.yml. Write it with `conda env export`.")
    values: dict[str, YamlNode] = {}
    for key, value in node.value.items():
        if values.setdefault(key.lower(), value) is not value:
            raise value.error(f"{quoted(key.lower())} is given twice. Keep one of them.")
    return values


def _items(node: YamlNode) -> list[YamlNode]:
    if node.value and not isinstance(node.value, list):
        raise node.error("this should be a list. Start each package's line with `- `.")
    return [item for item in node.value if item.value != ""] if isinstance(node.value, list) else []


def _channels(node: YamlNode) -> list[YamlNode]:
    return [node] if isinstance(node.value, str) else _items(node)


def _text(node: YamlNode) -> str:
    if not isinstance(node.value, str):
        raise node.error("this should be one line of text, such as numpy==1.26.4.")
    if len(node.value) > LINE_LIMIT:
        raise InputError(f"{node.place} is over the limit of {LINE_LIMIT:,} characters for a line.")
    return node.value
