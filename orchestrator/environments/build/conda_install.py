"""Installs conda packages by their addresses. It runs as a program of its own, since a node may have to fetch rattler.

Standard input holds the prefix, the package cache and the addresses, as JSON.
"""

import asyncio
import json
import os
import re
import sys
from urllib.parse import unquote

import rattler


def _record(address: str) -> rattler.RepoDataRecord:
    url, _, checksum = address.partition("#")
    channel, subdir, file = url.rsplit("/", 2)
    name, version, build = re.sub(r"\.(conda|tar\.bz2)$", "", unquote(file)).rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir)
    if checksum:
        setattr(package, "sha256" if len(checksum) == 64 else "md5", bytes.fromhex(checksum))
    return rattler.RepoDataRecord(package, unquote(file), url, channel)


def main() -> None:
    task = json.load(sys.stdin)
    installing = rattler.install(
        list(map(_record, task["addresses"])),
        task["prefix"],
        cache_dir=task["cache"],
        execute_link_scripts=True,  # as conda does
        show_progress=False,
        client=rattler.Client.default_client(),
    )
    status = 0
    try:
        asyncio.run(installing)
    except Exception as error:  # rattler's exceptions have no base class of their own
        print(error, file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    main()
