"""The names of the axes that hold a package's versions."""

import re


def axis_of(package: str) -> str:
    name = re.sub(r"[-_.]+", "-", package).lower()
    return name if name == "torch" else f"pkg.{name}"


def package_of(axis: str) -> str | None:
    """The canonical name of the package whose versions the axis holds."""
    name = axis_of(axis[4:]) if axis[:4].lower() == "pkg." else axis.lower()
    return name.removeprefix("pkg.") if name == "torch" or name.startswith("pkg.") else None
