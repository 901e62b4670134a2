"""Lays code of the first side's release over the second's, with the helpers, methods and imports that it needs."""

import ast
from collections import defaultdict

from orchestrator.analysis.causes.file_edits import parsed
from orchestrator.analysis.causes.library_modules import first_line, only_importing
from orchestrator.analysis.causes.releases import Releases


class Laying:
    def __init__(self, releases: Releases) -> None:
        self._releases, self._module = releases, releases.module
        self._whole: dict[str, str] = {}
        self._spans: dict[str, list[tuple[int, int, str]]] = defaultdict(list)  # lines to replace, from 0
        self._added: set[tuple[str, str]] = set()

    def put(self, path: str, key: str | None, text: str) -> None:
        """In place of that definition, or with no key, of the whole module."""
        (good, bad), module = self._releases.definitions(path, key), self._releases.changed[path][1]
        self._added.add((path, key or ""))
        if key is None:
            self._whole[path], before = text, 0
        elif bad:
            self._spans[path].append(
                (bad.first_line - 1, bad.node.end_lineno or 0, text or f"{' ' * bad.node.col_offset}pass\n")
            )
            before = bad.top_line - 1
        else:
            owner = module.classes[key.rpartition(".")[0]]
            self._spans[path].append((owner.end_lineno or 0, owner.end_lineno or 0, text))
            before = first_line(owner) - 1
        if good or key is None:
            self._supply(path, parsed(f"if 1:\n{text}" if text[:1].isspace() and key else text), before)

    def _supply(self, path: str, code: ast.AST | None, before: int) -> None:
        if code is None or (good := self._module(0, path)) is None:
            return
        for module, name in good.imports_in(code):
            self._import(module, name)
        nodes = list(ast.walk(code))
        for name in dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name)):
            self._bind(path, name, before)
        attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
        for (home, key), function in self._releases.ran[0].items():
            owner, _, name = function.name.rpartition(".")
            bad = self._releases.changed[home][1]
            if name in attributes and key not in bad.definitions and (home, key) not in self._added:
                if owner in bad.classes:
                    self.put(home, key, function.text)
                elif not owner:
                    self._bind(home, name, len(bad.lines))

    def _bind(self, path: str, name: str, before: int) -> None:
        good, bad = self._module(0, path), self._module(1, path)
        if good and bad and name in good.bindings.keys() - bad.bindings.keys() and (path, name) not in self._added:
            self._added.add((path, name))
            statement = only_importing(good.bindings[name], name)
            self._supply(path, statement, before)
            self._spans[path].append((before, before, f"{ast.unparse(statement)}\n"))

    def _import(self, module: str, name: str) -> None:
        good, bad = self._releases.sides
        parts = module.split(".")
        for each in [*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), f"{module}.{name}"]:
            path = good.path_of(each)
            if path and not bad.path_of(each) and path not in self._whole and (source := self._module(0, path)):
                self._whole[path] = source.text
                self._supply(path, source.tree, 0)
        if (path := good.path_of(module)) and (own := self._module(1, path)):
            self._bind(path, name, len(own.lines))

    def sources(self) -> dict[str, str]:
        found = {}
        for path, spans in self._spans.items():
            module = self._module(1, path)
            lines = list(module.lines if module else ())
            # From the end, and so that what is inserted at one place keeps its order, methods first.
            for start, end, text in sorted(spans, key=lambda span: (*span[:2], not span[2][:1].isspace()))[::-1]:
                lines[start:end] = [text]
            found[path] = "".join(lines)
        return found | self._whole
