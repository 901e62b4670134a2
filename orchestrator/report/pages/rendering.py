"""Renders a template of dashboards/ as one file that needs no network."""

import math
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from orchestrator.assets import asset_folder
from orchestrator.errors import OrchError
from orchestrator.phrases import counted
from orchestrator.redaction import secret_values
from orchestrator.report.answers.shape import tone_of
from orchestrator.report.escaping import printable
from orchestrator.report.pages.first_screen import causes_below, first_screen_causes
from orchestrator.report.text import comparisons, formatting, rankings

# Users' text can't hold these, since its `<` is escaped.
_PLOT = '<div class="plot"'
_PLOTTING_SLOT = "<!-- plotting -->"


def render_page(template: str, **context: Any) -> str:
    """Every value is escaped and redacted. Plotly's 5 MB are included only in a page that has a plot."""
    page = _environment(tuple(secret_values())).get_template(template).render(context)
    return page.replace(_PLOTTING_SLOT, _plotting_scripts() if _PLOT in page else "")


@lru_cache(maxsize=1)
def _environment(secrets: tuple[str, ...]) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(asset_folder("dashboards")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=partial(_shown, secrets=secrets),
    )
    environment.globals.update(
        comparisons=comparisons,
        rankings=rankings,
        counted=counted,
        asset=_asset,
        tone_of=tone_of,
        first_screen_causes=first_screen_causes,
        causes_below=causes_below,
    )
    environment.filters.update(
        number=formatting.number,
        percent=formatting.percent,
        date=formatting.date,
        duration=formatting.duration,
        sentence=formatting.sentence,
        chart_json=lambda chart: htmlsafe_json_dumps(_plain(chart, secrets), separators=(",", ":")),
    )
    return environment


def _shown(value: Any, secrets: Sequence[str]) -> Any:
    if value is None:
        return ""
    return value if isinstance(value, Markup) else printable(str(value), secrets)


def _plain(value: Any, secrets: Sequence[str]) -> Any:
    """A chart as JSON. Seven digits tell float32 values apart; what isn't finite goes as a word."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else "nan"
    if isinstance(value, str):
        return printable(value, secrets)
    if isinstance(value, list | tuple | range):
        return [_plain(item, secrets) for item in value]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name), secrets) for field in fields(value)}
    return _plain(value.tolist(), secrets) if hasattr(value, "tolist") else value


def _asset(name: str) -> Markup:
    return Markup((asset_folder("dashboards") / name).read_text(encoding="utf-8"))


def _plotting_scripts() -> str:
    # Only Plotly's script is needed, so the package is found and never imported.
    package = find_spec("plotly")
    if package is None or package.origin is None:
        raise OrchError("Reports need the package plotly. Install orch again, with its dependencies.")
    library = (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return f"<script>{library}</script>\n<script>{_asset('plots.js')}</script>"
