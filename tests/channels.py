"""Small real conda packages, in a channel that is a folder."""

import hashlib
import io
import json
import platform
import re
import sys
import tarfile
from pathlib import Path

from rattler import Subdir

PYTHON = platform.python_version()
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
PYTHON_TAG = "py{}{}".format(*sys.version_info)


class Channel:
    """Its `python` is a virtual environment's copy of the tests' own, so nothing is downloaded."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self._listings = {str(Subdir.current()): {}, "noarch": {}}
        python = Path(sys.executable).resolve()
        files = {"bin/python": python.read_bytes(), "pyvenv.cfg": f"home = {python.parent}\n", f"{SITE}/README": ""}
        self.publish("python", PYTHON, "h0000000_0_cpython", files=files)

    def publish(self, name, version, build="h0000000_0", *, depends=(), constrains=(), files=None):
        subdir, file = str(Subdir.current()), f"{name}-{version}-{build}.tar.bz2"
        contents = {path: data if isinstance(data, bytes) else data.encode() for path, data in (files or {}).items()}
        number = int(re.search(r"(?:^|_)(\d+)(?:_|$)", build)[1])
        record = {"name": name, "version": version, "build": build, "build_number": number, "subdir": subdir}
        record |= {"depends": list(depends), "constrains": list(constrains)}
        paths = [
            {"_path": path, "path_type": "hardlink", "sha256": _checksum(data), "size_in_bytes": len(data)}
            for path, data in contents.items()
        ]
        contents["info/index.json"] = json.dumps(record).encode()
        contents["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
        for folder in self._listings:
            (self.folder / folder).mkdir(parents=True, exist_ok=True)
        with tarfile.open(self.folder / subdir / file, "w:bz2", compresslevel=1) as archive:
            for path, data in contents.items():
                member = tarfile.TarInfo(path)
                member.size, member.mode = len(data), 0o755
                archive.addfile(member, io.BytesIO(data))
        self._listings[subdir][file] = record | {"sha256": _checksum((self.folder / subdir / file).read_bytes())}
        for folder, listing in self._listings.items():
            (self.folder / folder / "repodata.json").write_text(
                json.dumps({"info": {"subdir": folder}, "packages": listing})
            )

    def publish_module(self, name, version, source="", build=f"{PYTHON_TAG}h0000000_0", *, depends=(), module=None):
        files = {f"{SITE}/{module or name}.py": f"__version__ = {version!r}\nFROM = 'conda'\n{source}\n"}
        self.publish(name, version, build, depends=["python", *depends], files=files)

    def publish_blas(self, version, **texts):
        """As conda-forge has it: a libblas for each implementation, and a libcblas that needs that very one."""
        for variant, text in texts.items():
            build = f"20_linux64_{variant}"
            self.publish(f"lib{variant}", "1.0")
            self.publish("libblas", version, build, depends=[f"lib{variant}"], files={"lib/blas.txt": text})
            self.publish("libcblas", version, build, depends=[f"libblas {version} {build}"])


def _checksum(data):
    return hashlib.sha256(data).hexdigest()
