"""The words that all answers share: how sure they are, and what to do where no command says it."""

from orchestrator.phrases import counted
from orchestrator.report.text.notes import Catalogue


def _one_of_the_pairs(count: int, failed: int) -> str:
    rest = f"{failed} of them didn't pass" if failed > 1 else "the others agree"
    return f"That is one of {counted(count, 'pair')}, and {rest}. Each is listed below."


SENTENCES: Catalogue = {
    # Verdicts on two stored runs
    "pair-different": "{labels[0]} and {labels[1]} first differ at step {step}.",
    "pair-alike": "No difference was found between {labels[0]} and {labels[1]}.",
    "pair-rounding": "{labels[0]} and {labels[1]} first differ by rounding, and no other difference was found.",
    "pair-missing": "The sweep names no two runs to compare.",
    "pair-unfinished": "The comparison is unfinished: it needs a replay or a detailed recording.",
    "pair-unplaced": "The runs differ, but orch can't tell where first.",
    "pair-partly-compared": "No material difference was found, but not all of both runs could be compared.",
    "one-of-the-pairs": _one_of_the_pairs,
    "one-of-the-configurations": "That is with {label}, one of {count:#configuration}. The others are listed below.",
    # How sure
    "chance-of-the-gap": lambda p: (
        f"Seed noise is unlikely to give such a gap (p {'< 1e-9' if p < 1e-9 else f'= {p:.2g}'})."
    ),
    "limit-of-within-noise": "That is no proof of no effect: a small one can hide in the seed noise.",
    "limit-of-identical": "Only what was recorded was compared.",
    "limit-of-inconclusive": "These runs don't settle whether the outcome differs.",
    "cause-unconfirmed": "The line isn't confirmed as the cause.",
    "beyond-rounding": "Ordinary rounding doesn't explain the difference.",
    "only-what-was-recorded": "Only what the two runs recorded was compared. `orch verify` compares more closely.",
    "not-counted": lambda differences: f"Not counted as differences: {' '.join(differences)}",
    "failures-were-seen": "Each failure was seen in the running model. Code that does this on purpose fails too.",
    "only-these-checks": "That rules out only the mistakes that these checks look for.",
    # What to do
    "apply-the-patch": lambda revision, count: (
        f"To undo just {'that' if count < 2 else f'those {count} changes'}"
        + (f", in a checkout that contains {revision}" if revision else "")
    ),
    "find-the-line": "To find the line",
    "find-the-line-in-a-sweep": "Logged numbers can't show the step or the line. To find them, let orch run the script",
    "try-a-fix": "To try a fix, and measure how much of the gap it closes",
    "run-once-fixed": "Once that is fixed, run it again",
    "run-that-matrix": "Run it",
    "complete-that-matrix": "Put your training command in it, then run it",
    "or-bisect-all": "Or let orch search all the packages, down to the release",
    "search-on": "To go on with the search",
    "change-and-record": "Change what differs, then record both sides again.",
    "change-and-analyze": "Change what differs, then analyze the new runs.",
    "change-and-compare": "Change what differs, then run both sides again.",
    "deal-with-the-verdict": "Deal with what the verdict names, then ask again.",
    "compare-one-seed": "Compare two cells that have the same seed. Different seeds are meant to differ.",
    "read-the-night": "Open nightly.html: it compares this night with the baseline, as this answer doesn't.",
    "read-the-details": "Deal with what the details below name, then compare again.",
    "see-whether-rounding-matters": "Rounding can grow as another seed would. `orch run` tells whether it matters.",
    "nothing-after-within-noise": "Nothing, unless a smaller effect would matter to you. More seeds would show one.",
    "nothing-after-identical": "Nothing. If you expected a difference, its cause isn't among these axes.",
    "nothing-after-same": "Nothing.",
    "nothing-after-passed": "Nothing. If it still learns badly, compare it with a version that works: `orch verify`.",
    "after-bisect-found": "Avoid that version, or fix the code that meets it.",
    "after-bisect-no-difference": "Nothing. If you saw a difference, something that both ends share here caused it.",
}
