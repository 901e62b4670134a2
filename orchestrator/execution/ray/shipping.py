"""Packs orch's code for nodes, which then need only Ray and always run the driver's version."""

import hashlib
import io
import zipfile
from pathlib import Path

import platformdirs
import pynvml

import orchestrator
from orchestrator.assets import asset_folder

_NODE_SIDE = ("environments", "execution", "probe", "records")


def pack_code() -> tuple[str, bytes]:
    """A digest and a zip archive. Ray brings the other libraries that a node uses."""
    package, library = Path(orchestrator.__file__).parent, Path(platformdirs.__file__).parent
    sources = [*package.glob("*.py"), *(path for name in _NODE_SIDE for path in (package / name).rglob("*"))]
    files = {str(path.relative_to(package.parent)): path for path in sources if "__pycache__" not in path.parts}
    files |= {f"platformdirs/{path.name}": path for path in library.glob("*.py")}
    files["pynvml.py"] = Path(pynvml.__file__)
    files["orchestrator/shipped/docker/Dockerfile"] = asset_folder("docker") / "Dockerfile"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, path in sorted(files.items()):
            if path.is_file():
                archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return hashlib.sha256(packed.getvalue()).hexdigest()[:16], packed.getvalue()
