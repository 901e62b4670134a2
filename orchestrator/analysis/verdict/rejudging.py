"""A stored sweep, judged again without its replays."""

from dataclasses import replace

from orchestrator.records.findings import Findings


def with_stored_evidence(findings: Findings, stored: Findings | None) -> Findings:
    """What replays showed still holds if it is about the same culprits. So does a doubt that they raised."""
    if stored is None:
        return findings
    kept = ["reproducible", "reproducibility", "symptoms", "tracking_uri", "experiment"]
    if stored.culprits == findings.culprits:
        kept += ["first_difference", "first_bit_difference", "comparison", "explanation", "explanation_notes"]
    if stored.verdict == "inconclusive" and findings.verdict in ("identical", "within-noise"):
        kept += ["verdict", "summary", "evidence", "next_steps"]
    elif findings.verdict == "diverged" and stored.summary.code == "divergence-unverified":
        kept += ["verdict", "summary", "evidence", "next_steps", "culprits"]
    warnings = tuple(dict.fromkeys([*findings.warnings, *stored.warnings]))
    return replace(findings, warnings=warnings, **{name: getattr(stored, name) for name in kept})
