"""What the user is told where a conda file's packages are not conda's."""

from collections.abc import Sequence

from orchestrator.environments.formats.conda import index_name
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.records.environments import Description
from orchestrator.records.notes import Note


def obstacle_to_conda(recipe: Recipe) -> Note | None:
    """For a recipe of a conda file: what rules conda out before any channel is asked."""
    assert recipe.description
    if not recipe.description.channels:
        return Note("no-channel-named")
    return Note("conda-not-in-containers") if recipe.request.needs_image else None


def fallback_notes(recipe: Recipe, sweep: Sequence[Recipe]) -> list[Note]:
    if not (description := recipe.description):
        return []
    source = str(description.source)
    notes = [Note("conda-not-used", source=source, reason=recipe.fallback)] if recipe.fallback else []
    if recipe.conda:
        unmet = {*recipe.conda.absent, *recipe.conda.rebuilt}
    else:
        unmet = {spec.name for spec in description.conda_specs if recipe.fallback}
    own = _beyond_the_index(description)
    others = [_beyond_the_index(one.description) for one in sweep if one.request.environment and one.description]
    lost = [name for name in own if name in unmet and any(other.get(name) != own[name] for other in others)]
    return notes + ([Note("conda-difference-lost", source=source, packages=tuple(lost))] if lost else [])


def _beyond_the_index(description: Description) -> dict[str, tuple[str, str]]:
    """What only conda can install: libraries, and particular builds."""
    return {
        spec.name: (spec.version, spec.build)
        for spec in description.conda_specs
        if spec.name != "python" and (spec.build or index_name(spec.name) not in description.requirements)
    }
