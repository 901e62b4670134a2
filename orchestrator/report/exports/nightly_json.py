"""The JSON result of `orch nightly`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.records.nights import Night
from orchestrator.records.plain import strict_json
from orchestrator.redaction import redact_data, secret_values
from orchestrator.report.text import nightly as phrases


def to_dict(nights: Sequence[Night], store: Path, dashboard: Path | None) -> dict[str, Any]:
    results = redact_data([_result(night, store) for night in nights], secret_values())
    return {"format": 1, "results": results, "dashboard": dashboard and str(dashboard)}


def _result(night: Night, store: Path) -> dict[str, Any]:
    judgement = night.judgement
    first = next((cause.first_difference for cause in night.causes if cause.first_difference), None)
    return {
        "matrix": night.matrix,
        "status": night.status,
        "summary": phrases.headline(night),
        "changes": [{"name": each.name, "from": each.before, "to": each.after} for each in night.changes],
        "culprits": [strict_json(culprit) for culprit in night.culprits],
        "first_difference": first and strict_json(first),
        "explanation": next((strict_json(each.explanation) for each in night.culprits if each.explanation), None),
        "searches": [
            {
                "axes": cause.axes,
                "cost": cause.cost,
                "verdict": cause.verdict,
                "summary": cause.summary,
                "summary_code": cause.summary.code,
                "night": cause.night,
                "reused": cause.night != night.id,
                "report": cause.report and str(store / cause.report),
            }
            for cause in night.causes
        ],
        "metrics": [strict_json(each) for each in judgement.readings if not each.cost],
        "costs": [strict_json(each) for each in judgement.readings if each.cost],
        "troubles": [strict_json(each) for each in judgement.troubles],
        "skipped": [
            {"axes": each.axes, "reason": each.absent, "reason_code": each.absent.code}
            for each in night.configurations
            if each.absent
        ],
        "warnings": judgement.warnings,
        "warning_codes": [each.code for each in judgement.warnings],
        "error": night.error,
        "error_code": night.error and night.error.code,
        "night": night.id,
        "baseline": night.baseline,
        "sweep": night.sweep,
        "report": night.report and str(store / night.report),
    }
