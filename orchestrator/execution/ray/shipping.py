"""Packs orch's code for nodes, which then need only Ray and always run the driver's version."""

import hashlib
import io
import zipfile
from importlib import import_module
from pathlib import Path

import orchestrator
from orchestrator.assets import asset_folder

_NODE_SIDE = ("environments", "execution", "probe", "records")
_LIBRARIES = ("bs4", "platformdirs", "pynvml", "soupsieve", "typing_extensions")  # all of them pure Python


def pack_code() -> tuple[str, bytes]:
    """A digest and a zip archive. Ray brings the other libraries that a node uses."""
    package = Path(orchestrator.__file__).parent
    sources = [*package.glob("*.py"), *(path for name in _NODE_SIDE for path in (package / name).rglob("*"))]
    files = {str(path.relative_to(package.parent)): path for path in sources if "__pycache__" not in path.parts}
    for name in _LIBRARIES:
        module = Path(str(import_module(name).__file__))
        if module.name == "__init__.py":
            files |= {str(path.relative_to(module.parents[1])): path for path in module.parent.rglob("*.py")}
        else:
            files[module.name] = module
    files["orchestrator/shipped/docker/Dockerfile"] = asset_folder("docker") / "Dockerfile"
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, path in sorted(files.items()):
            if path.is_file():
                archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
    return hashlib.sha256(packed.getvalue()).hexdigest()[:16], packed.getvalue()
