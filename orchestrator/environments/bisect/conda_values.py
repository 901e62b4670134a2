"""How a search knows a conda package: by its version, and by its variant or build where the two ends differ in that."""

from collections.abc import Mapping

from orchestrator.environments.conda.packages import FOLLOW_PYTHON, CondaPackage, python_of, variant_of
from orchestrator.records.environments import CondaSpec, Environment


def conda_packages(environment: Environment) -> dict[str, CondaPackage]:
    """Less those that only mirror the Python version."""
    return {name: CondaPackage.at(url) for name, url in environment.conda.items() if name not in FOLLOW_PYTHON}


class CondaValues:
    """Values such as `1.26.4`, `3.9.0=mkl` and `2.6.0=cpu_mkl_py311_h3d01f1a_100`.

    A whole build string would tie each compiled package to its Python, so it is used only where nothing else differs.
    """

    def __init__(self, *ends: Environment) -> None:
        by_end = list(map(conda_packages, ends))
        self.known = {name: package for packages in reversed(by_end) for name, package in packages.items()}
        self._from_index = {name for end in ends for name in end.packages if name not in end.conda}
        self._by_variant = self.known.keys() & self._from_index
        self._by_build: set[str] = set()
        for name, one in self.known.items():
            for other in filter(None, (packages.get(name) for packages in by_end)):
                if variant_of(one.build) != variant_of(other.build):
                    self._by_variant.add(name)
                elif one != other and (one.version, python_of(one.build)) == (other.version, python_of(other.build)):
                    self._by_build.add(name)

    def learn(self, environment: Environment) -> None:
        """Of the packages that a trial brought along, and that neither end has from conda."""
        for name, package in conda_packages(environment).items():
            if self.known.setdefault(name, package) is package and name in self._from_index:
                self._by_variant.add(name)

    def value(self, name: str, package: CondaPackage) -> str:
        if name in self._by_build:
            return f"{package.version}={package.build}"
        return f"{package.version}={variant_of(package.build)}" if name in self._by_variant else package.version

    def wish(self, name: str, value: str) -> CondaSpec | None:
        """None where the value stands for a package from the index."""
        version, _, build = value.partition("=")
        if name not in self.known or " @ " in value or (name in self._from_index and not build):
            return None
        return CondaSpec(self.known[name].name, version, build)

    def wishes(self, values: Mapping[str, str | None]) -> dict[str, CondaSpec]:
        return {name: wish for name, value in values.items() if value and (wish := self.wish(name, value))}

    def is_by_build(self, name: str) -> bool:
        return name in self._by_build
