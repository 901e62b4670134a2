"""Existing environments and environment files, as a base or on the `environment` axis."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from orchestrator.environments.build.building import BuildError
from orchestrator.records.environments import Platform
from tests.support import require

SCRIPT = {"{info}/entry_points.txt": "[console_scripts]\nlaunch = launcher:main\n"}


def tree(folder):
    return {
        path: path.lstat().st_mtime_ns
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts and not path.is_dir()
    }


def site_of(prefix):
    return next(prefix.glob("lib/python*/site-packages"))


def test_an_existing_environment_is_used_as_it_is(lab):
    prefix = lab.existing(lab.private("extension", "1"))
    environment = lab.one(environment=prefix)
    assert (environment.kind, environment.packages) == ("existing", {"extension": "1"})
    assert lab.run(environment, "import sys, extension; print(sys.prefix)") == str(prefix)
    shutil.rmtree(prefix)
    with pytest.raises(BuildError, match="isn't on this node"):
        lab.run(environment, "")


def test_a_conda_environment_is_activated(lab):
    prefix = lab.existing()
    lab.write("existing/conda-meta/state", '{"env_vars": {"OWN": "one"}}')
    lab.write("existing/etc/conda/activate.d/mkl.sh", 'echo chatter; export FROM_SCRIPT="$CONDA_PREFIX/two"')
    lab.publish("lib", "1")
    for environment in (lab.one(environment=prefix), lab.one({"lib": "1"}, environment=prefix)):
        assert lab.run(environment, command=["printenv", "OWN", "FROM_SCRIPT"]) == f"one\n{prefix}/two"


def test_overriding_keeps_what_cannot_be_rebuilt_and_leaves_the_base_untouched(lab):
    old, _ = lab.publish("lib", "1", "2", files={"space/lib.py": "", "space/gone.py": ""})
    lab.publish("lib", "2", files={"space/lib.py": ""})
    launcher = lab.private("launcher", "1", source="def main():\n    import lib; print(lib.__version__)", files=SCRIPT)
    extension = lab.private("extension", "1", requires=["lib<2"], files={"space/extension.py": ""})
    prefix = lab.existing(old, extension, launcher)
    (site_of(prefix) / "handmade.py").write_text("")
    before = tree(prefix)

    environment = lab.one({"lib": "2"}, base=prefix)
    assert environment.requirements == ("lib==2",)
    assert "kept in place" in environment.notes[0]
    code = (
        "import lib, extension, handmade, space.lib, space.extension, importlib.metadata as m; print(m.version('lib'))"
    )
    assert lab.run(environment, code) == "2"
    assert "ModuleNotFoundError" in lab.run(environment, "import space.gone")
    assert lab.run(environment, command=["launch"]) == "2"
    assert tree(prefix) == before


def test_with_an_axis_alone_the_active_versions_stay_where_they_fit(lab, monkeypatch):
    lab.publish("core", "1")
    installed = [
        *lab.publish("core", "2"),
        *lab.publish("calm", "1"),
        *lab.publish("narrow", "2", requires=["core>=2"]),
    ]
    for name in ("one", "two", "three", "four"):  # more conflicts than are met one at a time
        lab.publish(name, "1", requires=["core"])
        installed += lab.publish(name, "2", requires=["core>=2"])
    lab.publish("calm", "2")
    monkeypatch.setenv("PATH", f"{lab.existing(*installed) / 'bin'}{os.pathsep}{os.environ['PATH']}")

    old, new = lab.axis("core", "1", "2")
    assert old.packages == {"core": "1", "calm": "1", "one": "1", "two": "1", "three": "1", "four": "1"}
    assert new.packages == {**old.packages, "core": "2", "narrow": "2"}
    assert any("left out: narrow" in note for note in old.notes)


def test_a_base_that_disagrees_with_itself_is_not_repaired(lab):
    lab.publish("dep", "1")
    lab.publish("lib", "1", "2")
    wheels = [*lab.publish("dep", "2"), *lab.publish("user", "1", requires=["dep<2"])]
    expected = {"dep": "2", "user": "1", "lib": "2"}
    assert lab.one({"lib": "2"}, base=lab.existing(*wheels)).packages == expected
    assert lab.one({"lib": "2"}, base=lab.write("freeze.txt", "dep==2\nuser==1\n")).packages == expected


def test_a_base_moves_to_another_python(lab, other_python):
    lab.publish("lib", "1")
    prefix = lab.existing(lab.private("pure", "1"), *lab.publish("lib", "2", tag=f"cp3{sys.version_info[1]}-none-any"))
    environment = lab.one(base=prefix, python=other_python)
    assert lab.run(environment, "import pure, lib; print(lib.__version__)") == "1"


def test_a_donor_lends_and_a_package_can_be_taken_away(lab):
    good = lab.existing(lab.private("extension", "1"), lab.private("extra", "1"), name="good")
    bad = lab.existing(lab.private("extension", "2"), lab.private("other", "1"), name="bad")
    environment = lab.one({"extension": "2"}, base=good, donors=(bad,), without=("extra",))
    assert lab.run(environment, "import extension; print(extension.__version__)") == "2"
    assert all("ModuleNotFoundError" in lab.run(environment, f"import {name}") for name in ("extra", "other"))


def test_a_files_pins_give_way_to_an_axis_unless_exact(lab):
    lab.publish("core", "1", "2")
    lab.publish("calm", "1", "2")
    for version in "12":
        lab.publish("plugin", version, requires=[f"core=={version}"])
    base = lab.write("base.txt", "core==1\nplugin==1\ncalm==1\n")
    assert lab.one({"core": "2"}, base=base).packages == {"core": "2", "plugin": "2", "calm": "1"}
    assert lab.one({"core": "2"}, base=base, exact=True).packages == {"core": "2", "plugin": "1", "calm": "1"}
    assert "core" in lab.one({"core": "2", "plugin": "1"}, base=base).error


def test_environment_files_owe_nothing_to_each_other(lab):
    lab.publish("lib", "1", "2")
    files = lab.write("pinned.txt", "lib==1"), lab.write("free.txt", "lib")
    pinned, free = lab.resolve(*(lab.request(environment=file) for file in files))
    assert (pinned.packages, free.packages, lab.resolution.drifting) == ({"lib": "1"}, {"lib": "2"}, ())


def test_what_a_conda_file_has_and_no_index_has_is_listed(lab):
    for name, version in (("torch", "2.5.0"), ("imageio", "2.19.3"), ("zlib", "1.2.13"), ("six", "1.16")):
        lab.publish(name, version)
    text = (
        "dependencies: [pytorch=2.5.0, zlib=1.2.13, only-on-conda=1.0.0, six=1.15.9, {pip: [imageio==2.19.3, own==1]}]"
    )
    environment = lab.one(environment=lab.write("environment.yml", text))
    assert environment.packages == {"torch": "2.5.0", "imageio": "2.19.3"}
    *left_out, fallback = environment.notes
    assert [note.rpartition(": ")[2] for note in left_out] == ["zlib.", "only-on-conda, own, six."]
    assert (fallback.code, fallback.fields["reason"].code) == ("conda-not-used", "no-channel-named")


def test_a_conda_files_variables_reach_its_cells(lab):
    lab.publish("lib", "1")
    files = [lab.write(f"{mode}.yml", f"dependencies: [lib]\nvariables: {{MODE: {mode}}}") for mode in ("on", "off")]
    environments = lab.resolve(*(lab.request(environment=file) for file in files))
    assert [lab.run(found, command=["printenv", "MODE"]) for found in environments] == ["on", "off"]
    assert environments[0].key != environments[1].key


def test_a_freeze_from_another_machine_says_what_it_cannot_give(lab):
    lab.publish("lib", "1")
    lab.publish("own", "9")  # a stranger's
    freeze = lab.write("freeze.txt", "lib @ file:///croot/lib_1682520569166/work\nown @ file:///home/nobody/own")
    environment = lab.one(environment=freeze)
    assert environment.packages == {"lib": "1"}
    assert "own came from" in environment.notes[0]
    assert "no version of lib" in environment.notes[1]


def test_another_node_gets_its_own_build_of_the_bases_torch(lab):
    lab.publish("torch", "2.5.0", "2.6.0")
    prefix = lab.existing(lab.private("torch", "2.5.0+cu124"), lab.private("nvidia-cublas-cu12", "12"))
    mac = Platform(system="darwin", machine="arm64", pythons=(platform.python_version(),))
    assert lab.one(base=prefix, packages=("torch",), platform=mac).requirements == ("torch===2.5.0",)


def test_an_extension_that_will_not_build_is_listed_for_a_dump_and_fails_a_requirements_file(lab):
    lab.publish("torch", "2.5.0")
    lab.write("scatter-1.0/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "absent"')
    shutil.make_archive(lab.wheels / "scatter-1.0", "gztar", lab.folder, "scatter-1.0")
    environment = lab.one(environment=lab.write("dump.txt", "PyTorch version: 2.5.0\n[pip3] scatter==1.0"))
    assert environment.packages == {"torch": "2.5.0"}
    assert "left out: scatter" in environment.notes[0]
    assert "scatter" in lab.one(environment=lab.write("requirements.txt", "scatter==1.0")).error


def test_a_dumps_builds_become_the_indexs(lab):
    lab.publish("torch", "1.11.0", "1.12.0")
    lab.publish("torchvision", "0.12.0")
    dump = "PyTorch version: 1.11.0+cu102\nPython version: 3.6.8\n[pip3] torchvision==0.12.0a0\n"
    environment = lab.one(environment=lab.write("dump.txt", dump))
    assert environment.packages == {"torch": "1.11.0", "torchvision": "0.12.0"}
    assert "1.11.0+cu102 to 1.11.0" in environment.notes[0]
    assert "has Python 3.6.8" in environment.notes[1]


@pytest.mark.parametrize("text", ["torch==7", "dependencies: [pytorch=7.0.0]", "lib==7"])
def test_a_pinned_version_is_never_swapped_for_another(lab, text):
    lab.publish("torch", "2.5.0")
    lab.publish("lib", "1")
    for role in ("environment", "base"):
        assert "==7" in lab.one(**{role: lab.write("file.txt", text)}).error


@pytest.mark.parametrize("style", ["path", "hook", "renamed"])
def test_an_editable_package_loads_from_the_cells_copy(lab, style):
    folder = lab.workdir / ("lib" if style == "renamed" else "src/project")
    lab.write(folder / "__init__.py", "")
    hook = f"MAPPING: dict[str, str] = {{'project': {str(folder)!r}}}\n"
    files = {"project.pth": f"{folder.parent}\n"} if style == "path" else {"__editable___project_finder.py": hook}
    prefix = lab.existing(lab.private("own", "1", files=files), name="work/.venv")
    copy = shutil.copytree(lab.workdir, lab.folder / "copy", ignore=shutil.ignore_patterns(".venv"))
    lab.publish("lib2", "1")
    for environment in (
        lab.one(base=prefix),
        lab.one({"lib2": "1"}, base=prefix),
        lab.one(program=str(prefix / "bin/python")),
    ):
        loaded = lab.run(environment, "import project, os; print(os.path.realpath(project.__file__))", workdir=copy)
        assert loaded == str(copy / folder.relative_to(lab.workdir) / "__init__.py")


def test_a_project_in_a_requirements_file_brings_its_needs_and_stays_untouched(lab):
    lab.publish("dep", "1")
    lab.publish("fancy", "1")
    lab.write("work/src/project/__init__.py", "")
    table = 'name = "project"\nversion = "1"\ndependencies = ["dep"]\noptional-dependencies = {all = ["fancy"]}'
    lab.write("work/pyproject.toml", f"[project]\n{table}\n")
    base = lab.write("work/requirements.txt", "-e .[all]\n")
    before = tree(lab.workdir)
    environment = lab.one(base=base)
    assert environment.packages == {"dep": "1", "fancy": "1"}
    assert tree(lab.workdir) == before
    copy = shutil.copytree(lab.workdir, lab.folder / "copy")
    assert lab.run(environment, "import project; print(project.__path__[0])", workdir=copy) == str(copy / "src/project")


def test_a_portable_copy_links_nothing(lab):
    prefix = lab.existing(*lab.publish("lib", "1"), lab.private("extension", "1"))
    environment = lab.one(environment=prefix, portable=True)
    assert (environment.requirements, environment.kept) == (("lib==1",), {})
    assert "left out: extension" in environment.notes[0]


@pytest.mark.slow
def test_a_real_conda_environment(lab):
    require(shutil.which("micromamba"), "micromamba")
    prefix = lab.folder / "conda"
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "python=3.10", "numpy", "cffi"],
        env=os.environ | {"HOME": str(lab.folder)},
        check=True,
    )
    lab.publish("lib", "1")
    code = "import lib, numpy, _cffi_backend; print(numpy.linalg.det(numpy.eye(2)))"
    assert lab.run(lab.one({"lib": "1"}, base=prefix), code) == "1.0"
