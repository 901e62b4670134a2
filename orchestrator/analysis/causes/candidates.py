"""All that can be undone on the second side of a pair, and the mix that undoes some of it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import FileEdit, FileEdits
from orchestrator.analysis.causes.library_edits import LibraryEdit, LibraryEdits
from orchestrator.analysis.causes.mixes import Aspect, Mix, aspects_of
from orchestrator.analysis.causes.releases import Releases
from orchestrator.analysis.causes.trials import Lab
from orchestrator.analysis.causes.value_sites import ValueSite, ValueSites
from orchestrator.notebooks import script_name
from orchestrator.placeholders import fill, placeholders
from orchestrator.records.tasks import CellTask
from orchestrator.redaction import is_private, is_secret_name

Item = Hashable  # an Aspect, an Edit or a FileEdit, a LibraryEdit, or a ValueSite


class Candidates:
    def __init__(self, lab: Lab, good: CellTask, bad: CellTask) -> None:
        self._lab, self._tasks = lab, (good, bad)
        self.aspects = list(aspects_of(good, bad))
        self.library = LibraryEdits(Releases())
        self.values = ValueSites({}, None)

    @cached_property
    def files(self) -> FileEdits:
        """Where an argument names a file or a folder, the first side's stands for the second's."""
        good = self._lab.files(0)
        for theirs, own in self._named_paths(self._tasks[1].command):
            named = {own + name[len(theirs) :]: good[name] for name in good if _lies_in(name, theirs)}
            good = {name: content for name, content in good.items() if not _lies_in(name, own)} | named
        return FileEdits(good, self._lab.files(1))

    @property
    def are_two_scripts(self) -> bool:
        return any(path.endswith(".py") for path, _ in self._named_paths(self._tasks[1].command))

    def is_in_files(self, aspect: Aspect) -> bool:
        words = [word for word in self._tasks[1].command if aspect.name in placeholders([word])]
        if aspect == Aspect("machine", "command"):
            return any(self._named_paths(self._tasks[1].command))
        return aspect.kind == "files" or (aspect.kind == "argument" and any(self._named_paths(words)))

    def _named_paths(self, words: Sequence[str]) -> Iterator[tuple[str, str]]:
        for pair in zip(*(task.command for task in self._tasks), strict=False):
            sides = [(word, task.settings.values) for word, task in zip(pair, self._tasks, strict=True)]
            if pair[1] in words and all(name in values for word, values in sides for name in placeholders([word])):
                filled = (script_name(fill([word], values)[0]) for word, values in sides)
                one, other = (each.rpartition("=")[2].removeprefix("./").rstrip("/").split("/") for each in filled)
                while one[1:] and other[1:] and one[-1] == other[-1]:
                    one, other = one[:-1], other[:-1]
                paths = "/".join(one), "/".join(other)
                if one != other and all(
                    any(_lies_in(name, paths[at]) for name in self._lab.files(at)) for at in (0, 1)
                ):
                    yield paths

    def mix(self, items: Iterable[Item] = (), *, surveys: bool = False) -> Mix:
        """One that `surveys` notes where each of its values first differs from the first side's."""
        items = list(items)
        edits = [each for each in items if isinstance(each, Edit | FileEdit)]
        mix = Mix(
            aspects=frozenset(each for each in items if isinstance(each, Aspect)),
            files=self.files.undone(edits) if edits else {},
            modules=self.library.laid([each for each in items if isinstance(each, LibraryEdit)]),
        )
        if not self.values.sites:
            return mix
        good, bad = (set(task.settings.values.items()) for task in self._tasks)
        settings = sorted(value for name, value in good ^ bad if not is_private(name, value) or _is_word(name, value))
        given = [each.number for each in items if isinstance(each, ValueSite)]
        return replace(mix, files=self.values.files, values={"given": given, "surveys": surveys, "settings": settings})

    def preload(self, side: int) -> Sequence[str]:
        """What a warm process may import, which is nothing that may be laid over."""
        imported = self._lab.imports(side)
        if self._tasks[0].environment.key == self._tasks[1].environment.key:  # so that one process serves both
            shared = set(self._lab.imports(0))
            imported = tuple(name for name in self._lab.imports(1) if name in shared)
        return imported if self.values.sites else self.library.releases.unchanged_among(imported)


def _is_word(name: str, value: str) -> bool:
    return value.replace("_", "").isalpha() and not is_secret_name(name)


def _lies_in(name: str, path: str) -> bool:
    return f"{name}/".startswith(f"{path}/")
