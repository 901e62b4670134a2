"""An answer as Markdown, within a size that an issue tracker or a CI job's summary takes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.records.explanations import Explanation
from orchestrator.report.answers.shape import Answer, Step
from orchestrator.report.escaping import markdown_block, markdown_text, printable

BLOCK_CHARACTERS = 8000
_TEXT_CHARACTERS = 1000
_ITEMS = 20


class Markdown:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets

    def causes(self, answer: Answer) -> Iterator[str]:
        for cause in answer.causes[:_ITEMS]:
            yield from (self.text(cause.title + cause.place), self.block(cause.code, "python"))
            for sentence, diff in cause.lines[:_ITEMS]:
                yield from (self.text(sentence), self.block(diff, "diff"))
            yield self.bullets(
                f"{value.name}: {value.sides[0]} with {cause.labels[0]}, and {value.sides[1]} with {cause.labels[1]}"
                for value in cause.values
            )

    def steps(self, steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            yield from (self.text(step.introduction), self.block(step.command or "", "sh" if step.folder else ""))

    def text(self, text: str) -> str:
        return markdown_text(self._masked(text, _TEXT_CHARACTERS))

    def bullets(self, sentences: Iterable[str]) -> str:
        items = list(dict.fromkeys(filter(None, sentences)))
        more = [f"And {len(items) - _ITEMS} more."] if len(items) > _ITEMS else []
        return "\n".join(f"- {self.text(item)}" for item in [*items[:_ITEMS], *more])

    def block(self, text: str, language: str = "") -> str:
        return text and markdown_block(self._masked(text.removesuffix("\n"), BLOCK_CHARACTERS), language)

    def _masked(self, text: str, most: int) -> str:
        """Before the cut and the escaping, either of which would hide a secret from the search for it."""
        text = printable(text, self._secrets)
        return text if len(text) <= most else f"{text[:most]}..."


def without_files(found: Explanation | None) -> Explanation | None:
    """Whoever reads the text can't open what orch wrote beside it."""
    return found and replace(found, patch=None, reproducer=None, bug_report=None)


def with_headings(sections: Mapping[str, Iterable[str]]) -> Iterator[str]:
    for title, section in sections.items():
        if content := list(filter(None, section)):
            yield from (f"### {markdown_text(title)}", *content)
