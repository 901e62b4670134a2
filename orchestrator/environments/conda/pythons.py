"""The Pythons that conda-forge supplies where a machine lacks the one that cells need."""

import re

from orchestrator.environments.conda.channels import Channels, address_of
from orchestrator.environments.interpreters import OLDEST_PYTHON, numbers
from orchestrator.environments.platforms import local_platform
from orchestrator.records.environments import CondaSpec

_CHANNEL = "conda-forge"
_CPYTHON = r"^h[0-9a-f]+_[0-9]+_(cpython|cp3[0-9]+)$"  # not PyPy, nor a free-threaded or debug build
_STALL_SECONDS = 15  # the user didn't name this channel, and a firewall may swallow the question


class PythonSupply:
    def __init__(self) -> None:
        self._channels = Channels([_CHANNEL], (), local_platform(), stall_seconds=_STALL_SECONDS)

    def versions(self) -> list[str]:
        """None where conda's settings forbid the channel, or it can't be read."""
        records = self._channels.records(CondaSpec("python", build=_CPYTHON)) if self._channels.usable else []
        finals = {str(record.version) for record in records if re.fullmatch(r"3\.\d+\.\d+", str(record.version))}
        return sorted((version for version in finals if numbers(version) >= OLDEST_PYTHON), key=numbers)

    def addresses(self, version: str) -> list[str]:
        """Of that Python's package and those that it needs. Raises CondaFailure."""
        return list(map(address_of, self._channels.solve([CondaSpec("python", version, _CPYTHON)])))
