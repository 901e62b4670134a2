"""The fix for what Ray says when a driver or a node can't join."""

import re


def advice(reason: str) -> str:
    """A line to append to Ray's own words; empty if orch knows no fix."""
    if versions := re.search(r"cluster was started with:\s+Ray: (\S+)\s+Python: (\d+\.\d+)", reason):
        return (
            "\nEvery machine of a cluster needs the same Ray, and the same minor version of Python. "
            f"Install orch here under Python {versions[2]}, with `pip install ray=={versions[1]}`."
        )
    if "No node info found" in reason:
        return "\nRun orch on one of the cluster's machines, or join this one with `orch node start --cpus 0`."
    if "token" in reason.lower():
        return "\nCopy ~/.ray/auth_token from the head, or set RAY_AUTH_TOKEN."
    return ""
