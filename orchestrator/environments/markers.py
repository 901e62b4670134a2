"""A requirement's marker, judged before the environment's Python is chosen."""

from packaging.markers import Marker

from orchestrator.records.environments import Platform


def may_hold(marker: str, target: Platform) -> bool:
    """On that node, under any Python 3."""
    node = {"sys_platform": target.system, "platform_system": target.system.title(), "platform_machine": target.machine}
    versions = [(f"3.{minor}", patch) for minor in range(30) for patch in (0, 99)]
    pythons = ({"python_version": minor, "python_full_version": f"{minor}.{patch}"} for minor, patch in versions)
    return not marker or any(Marker(marker).evaluate(node | python) for python in pythons)
