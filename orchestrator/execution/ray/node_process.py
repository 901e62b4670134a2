"""`ray start`, with its arguments, for one node. This process lasts as long as the node does."""

import sys
from pathlib import Path

from orchestrator.execution.ray.addresses import import_ray_as
from orchestrator.execution.ray.lean_start import exit_with_ray, leave_out_services

UP = "up"  # the file, in Ray's temporary folder, that says that the node has started
REFUSAL = "refusal"  # the one that says why it hasn't


def main(words: list[str]) -> None:
    flags = dict(word.partition("=")[::2] for word in words)
    folder = Path(flags["--temp-dir"])
    import_ray_as(flags["--node-ip-address"])
    from ray.scripts.scripts import cli

    leave_out_services()
    try:
        cli.main(words, standalone_mode=False)
    except Exception as error:
        (folder / REFUSAL).write_text(f"{error} {error.__cause__ or ''}".strip())
        raise
    (folder / UP).touch()
    exit_with_ray()


if __name__ == "__main__":
    main(sys.argv[1:])
