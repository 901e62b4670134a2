"""Chooses the commit that a checkout is compared with, and fetches what a shallow clone lacks."""

from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.execution.workdir.git import find_commit, is_shallow, run_git

_HISTORY = 50  # commits, among which the answer can name the one that made a change


def base_of(root: Path, asked: str, event: dict[str, Any]) -> str:
    """`asked` is the input `base`, and `event` is the payload of what started the workflow."""
    head = _fetched(root, "HEAD")
    if is_shallow(root):
        _fetch(root, head, f"--deepen={_HISTORY}")
    base = _fetched(root, asked) if asked else _base_by_event(root, head, event)
    if base == head:
        raise InputError(f"The base is the commit that is checked out, {head[:10]}, so there is nothing to compare.")
    return base


def _base_by_event(root: Path, head: str, event: dict[str, Any]) -> str:
    if request := event.get("pull_request"):
        tip = request["head"]["sha"]
        if head == tip:
            return _fork(root, request["base"]["sha"])
        # The event's own base can be older than the one that was merged, and others' commits would get the blame.
        if (parents := _parents(root))[1:] == [tip]:
            return _fetched(root, parents[0])
        raise InputError(
            "The checkout is neither the pull request's last commit nor its merge commit. "
            "Run on `pull_request` with the defaults of actions/checkout, or set the input `base`."
        )
    if group := event.get("merge_group"):
        return _fetched(root, group["base_sha"])
    if "before" not in event:
        raise InputError("Only pull_request, merge_group and push events have a base. Set the input `base`.")
    if event["before"].strip("0"):
        return _fetched(root, event["before"])
    fork = _fork(root, event["repository"]["default_branch"])  # a new branch or tag has no `before`
    return fork if fork != head else _fetched(root, next(iter(_parents(root)), head))


def _parents(root: Path) -> list[str]:
    """From the commit's own text, since git hides the parents of a shallow clone's oldest commit."""
    header = (run_git(root, "cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]


def _fork(root: Path, revision: str) -> str:
    """Where the checkout left that branch, whose later commits are no part of the change."""
    other = _fetched(root, revision)
    if is_shallow(root):
        _fetch(root, other, "--unshallow")
    if fork := run_git(root, "merge-base", "HEAD", other):
        return fork.strip()
    raise InputError(
        f"orch can't find where the checkout left '{revision}'. "
        "Give actions/checkout `fetch-depth: 0`, or set the input `base`."
    )


def _fetched(root: Path, revision: str) -> str:
    commit = find_commit(root, revision) or find_commit(root, f"origin/{revision}")
    depth = [f"--depth={_HISTORY}"] if is_shallow(root) else []
    if not commit and _fetch(root, revision.removeprefix("origin/"), *depth):
        commit = find_commit(root, "FETCH_HEAD")
    if not commit:
        fix = "The clone is shallow: give actions/checkout `fetch-depth: 0`, or check" if depth else "Check"
        raise InputError(
            f"The checkout has no revision '{revision}', and it can't be fetched from origin. {fix} the input `base`."
        )
    return commit


def _fetch(root: Path, revision: str, *flags: str) -> bool:
    words = ("fetch", "--no-tags", "--no-recurse-submodules", *flags, "--end-of-options", "origin", revision)
    # With a colon, git would write to one of the checkout's branches.
    return ":" not in revision and run_git(root, *words, GIT_TERMINAL_PROMPT="0") is not None
