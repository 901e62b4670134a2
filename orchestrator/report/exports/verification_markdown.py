"""A verification as a CI job's summary: the verdict, the cause, how sure it is, what to do next, and details."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.phrases import listed
from orchestrator.records.verification import Verification
from orchestrator.report.escaping import log_lines, markdown_block, markdown_text, printable
from orchestrator.report.text import comparisons, explanations
from orchestrator.report.text.notes import words

# GitHub drops a summary over 1 MiB.
_ITEMS = 20
_TEXT_CHARACTERS = 1000
_BLOCK_CHARACTERS = 8000
_LOG_LINES = 15


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """What the summary must hold itself, since its reader can't open the runner's files."""

    folder: str = "."  # where orch ran, relative to the repository's root
    changed_outside: Sequence[str] = ()  # the changed files outside the workdir
    patch: str = ""
    log: str = ""  # of a run that failed


def render_summary(result: Verification, checkout: Checkout, secrets: Sequence[str]) -> str:
    return _Summary(result, checkout, secrets).render()


def render_error(message: str, secrets: Sequence[str]) -> str:
    return f"## orch verify: error\n\n{markdown_text(printable(message, secrets)[:_BLOCK_CHARACTERS])}\n"


class _Summary:
    def __init__(self, result: Verification, checkout: Checkout, secrets: Sequence[str]) -> None:
        self._result, self._checkout, self._secrets = result, checkout, secrets
        self._found = result.explanation
        self._shows_patch = 0 < len(checkout.patch) <= _BLOCK_CHARACTERS

    def render(self) -> str:
        sections = {
            "The cause" if self._result.verdict == "different" else "Why": self._cause(),
            "How sure this is": [self._list(self._certainty())],
            "What to do next": self._next(),
        }
        blocks = [f"## orch verify: {self._result.verdict}", f"**{self._text(words(self._result.summary))}**"]
        for title, section in sections.items():
            if content := list(filter(None, section)):
                blocks += [f"### {title}", *content]
        if details := list(filter(None, self._details())):
            blocks += ["<details><summary>Details</summary>", *details, "</details>"]
        return "\n\n".join(blocks) + "\n"

    def _cause(self) -> Iterator[str]:
        result = self._result
        if found := self._found:
            yield self._text(f"{explanations.title(found)} {explanations.headline(found)}.")
            yield self._block(explanations.shown_code(found), "python")
            yield "" if found.confirmed else self._text(words(found.summary))
            for sentence, diff in explanations.shown_changes(found)[:_ITEMS]:
                yield from (self._text(sentence), self._block(diff, "diff"))
            yield self._list(
                f"{value.name}: {value.sides[0]} with {found.labels[0]}, and {value.sides[1]} with {found.labels[1]}"
                for value in explanations.shown_values(found)
            )
        elif result.verdict != "same":
            yield self._list([*self._first_difference(), *self._notes()])
        if lines := log_lines(self._checkout.log, _LOG_LINES):
            yield from ("The log of the run that failed ends with:", self._block("\n".join(lines)))

    def _certainty(self) -> Iterator[str]:
        result, found = self._result, self._found
        if found and found.confirmed:
            yield from map(words, (found.summary, *found.notes))
        elif found:
            yield "The difference first shows on that line. No trial confirmed it, so the fault may lie elsewhere."
        yield from map(words, result.explanation_notes)
        if result.verdict == "different" and not result.logs:
            yield "orch compared one seed, which doesn't tell whether the difference changes the outcome."
        if result.verdict == "same":
            yield from self._notes()
            yield "Both revisions ran with the same packages, so a change of requirements wasn't compared."
            if outside := self._checkout.changed_outside:
                yield f"Changes outside the workdir weren't compared: {listed(outside, 'and')}."
        yield from map(words, result.warnings)

    def _next(self) -> Iterator[str]:
        result = self._result
        if self._shows_patch:
            yield "Unless the change is meant, undo it with `git apply` and this patch, in the repository's root:"
            yield self._block(self._checkout.patch, "diff")
        elif result.verdict == "same" and result.next_steps[0].reason.code == "verify-after-changes":
            yield "Nothing."
        else:
            yield from self._commands(slice(1))

    def _details(self) -> Iterator[str]:
        result, said = self._result, []
        if found := self._found:
            said += [*self._first_difference(), *self._notes(), *explanations.remarks(found)]
        said += [f"Not counted as a difference: {words(note)}" for note in result.stepped_over]
        if len(result.pairs) > 1:
            said += [f"{pair.verdict}: {words(pair.summary)}" for pair in result.pairs]
        above = {*self._certainty(), *map(words, result.stepped_over)}
        yield self._list(sentence for sentence in said if sentence not in above)
        yield from self._commands(slice(0 if self._shows_patch else 1, None))

    def _first_difference(self) -> list[str]:
        first = self._result.first_difference
        return [f"First difference: {comparisons.place(first)}. {comparisons.detail(first)}"] if first else []

    def _notes(self) -> list[str]:
        first = self._result.first_difference
        return [words(note) for note in (*(first.notes if first else ()), *self._result.notes)]

    def _commands(self, which: slice) -> Iterator[str]:
        folder = self._checkout.folder
        where = "the repository's root" if folder == "." else f"the folder {folder}"
        for step in self._result.next_steps[which]:
            yield self._text(f"{words(step.reason).rstrip(':')}, in {where}:")
            yield self._block(step.command or "", "sh")

    def _text(self, text: str) -> str:
        return markdown_text(self._masked(text, _TEXT_CHARACTERS))

    def _list(self, sentences: Iterable[str]) -> str:
        items = list(dict.fromkeys(filter(None, sentences)))
        more = [f"And {len(items) - _ITEMS} more."] if len(items) > _ITEMS else []
        return "\n".join(f"- {self._text(item)}" for item in [*items[:_ITEMS], *more])

    def _block(self, text: str, language: str = "") -> str:
        return text and markdown_block(self._masked(text.removesuffix("\n"), _BLOCK_CHARACTERS), language)

    def _masked(self, text: str, most: int) -> str:
        """Before the cut and the escaping, either of which would hide a secret from the search for it."""
        text = printable(text, self._secrets)
        return text if len(text) <= most else f"{text[:most]}..."
