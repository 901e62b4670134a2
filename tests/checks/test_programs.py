"""The checks on whole programs, with the real probe and real torch."""

import pytest

from benchmarks.checks.cases import healthy, planted, run_check

# Known misses, which `python -m benchmarks.checks` counts.
MISSED = {
    "sorted-by-length-and-never-unsorted",
    "sampling-range-covers-held-out-rows",
    "codebook-buffer-not-persistent",
    "step-on-rank-zero-only",  # fails `updates`, and not `ranks`
}
AT_ANOTHER_LINE = {
    *("causal-mask-upper-triangle", "model-never-wrapped"),
    *("warmup-integer-division", "generator-optimizer-given-discriminator"),
    *("every-rank-takes-the-first-shard", "only-the-body-wrapped-in-ddp"),
}
AT_EVERY_COMMIT = {"ddp", "no-sync-on-every-step", "hf_sft", "lightning_lm"}


def cases(found):
    """Those that start ranks or import a large library take seconds each."""
    for case in found:
        is_costly = case.has_ranks or "transformers" in case.source or "lightning" in case.source
        marks = [pytest.mark.slow] * (is_costly and case.name not in AT_EVERY_COMMIT)
        yield pytest.param(case, id=case.name, marks=marks)


@pytest.mark.parametrize("case", list(cases(healthy())))
def test_a_correct_program_fails_no_check(bench, case):
    run = run_check(bench, case)
    assert run.failures == []
    assert run.verdict == ("inconclusive" if case.name == "tensor_parallel" else "passed"), run.summary


@pytest.mark.parametrize("case", list(cases(case for case in planted() if case.name not in MISSED)))
def test_a_mistake_fails_its_check_at_its_line(bench, case):
    run = run_check(bench, case)
    assert (run.verdict, case.is_caught(run)) == ("failed", True), run.summary
    assert case.has_line(run) or case.name in AT_ANOTHER_LINE, run.failures
