import base64
import functools
import json
import shutil
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.environments.build import building
from orchestrator.environments.conda.packages import CondaPackage, python_of, variant_of
from orchestrator.environments.conda.settings import read_conda_settings
from orchestrator.errors import InputError
from orchestrator.execution.hardware import this_node
from orchestrator.execution.scheduling.placement import narrow
from orchestrator.execution.scheduling.runtimes import needs_image
from orchestrator.records.plain import encode
from orchestrator.records.tasks import Placement
from tests.channels import PYTHON, PYTHON_TAG, Channel
from tests.wheels import offline_variables

BLAS = "import sys; print(open(sys.prefix + '/lib/blas.txt').read())"


@pytest.fixture
def channel(lab, monkeypatch):
    channel = Channel(lab.folder / "channel é")
    monkeypatch.setenv("CONDA_ALLOWLIST_CHANNELS", str(channel.folder))
    channel.publish_blas("3.9.0", mkl="mkl", openblas="openblas")
    for version in ("1.0", "2.0"):
        channel.publish_module("core", version, depends=["libcblas"])
    return channel


def conda_file(lab, *dependencies, name="environment.yml", channels=("./channel é",)):
    return lab.write(name, f"channels: {json.dumps(channels)}\ndependencies: {json.dumps(dependencies)}\n")


def codes(environment):
    return [note.code for note in environment.notes]


def test_files_that_differ_in_a_build_get_that_build_and_their_pip_sections(lab, channel):
    lab.publish("app", "1", requires=["core>=1", "helper"])
    lab.publish("helper", "1")
    lab.publish("core", "3.0")
    files = [
        conda_file(lab, "core=1.0", f"libblas=*=*{blas}", {"pip": ["app"]}, name=f"{blas}.yml")
        for blas in ("mkl", "openblas")
    ]
    mkl, openblas = lab.resolve(*(lab.request(environment=file) for file in files))
    assert [lab.run(found, BLAS) for found in (mkl, openblas)] == ["mkl", "openblas"]
    assert lab.run(mkl, "import app, helper, core; print(core.FROM, core.__version__)") == "conda 1.0"
    assert (mkl.requirements, mkl.python, mkl.notes) == (("app==1", "helper==1"), PYTHON, ())


@pytest.mark.parametrize(("pip", "notes"), [("core==3.0", []), ("app", ["conda-packages-replaced"])])
def test_pip_replaces_a_conda_package_that_it_pins_or_outgrows(lab, channel, pip, notes):
    lab.publish("app", "1", requires=["core>=3"])
    lab.publish("core", "3.0", source="FROM = 'pip'")
    environment = lab.one(environment=conda_file(lab, "core", {"pip": [pip]}))
    assert (lab.run(environment, "import core; print(core.FROM)"), codes(environment)) == ("pip", notes)
    assert "core" not in environment.conda


def test_an_axis_moves_a_conda_package_within_its_variant(lab, channel):
    for version in ("1.0", "2.0"):
        for variant, number in (("generic", 0), ("mkl", 100)):
            build = f"cpu_{variant}_{PYTHON_TAG}_h0000000_{number}"
            channel.publish_module("pytorch", version, build=build, module="torch")
    base = conda_file(lab, "pytorch=1.0=cpu_generic*", "core=1.0")
    for environment, version in zip(lab.axis("torch", "1.0", "latest", base=base), ("1.0", "2.0"), strict=True):
        torch = CondaPackage.at(environment.conda["torch"])
        assert (torch.version, variant_of(torch.build), environment.packages["core"]) == (version, "cpu_generic", "1.0")
    assert lab.resolution.drifting == ()


def test_an_axis_with_a_version_that_no_channel_has_comes_from_the_index_in_every_cell(lab, channel):
    lab.publish("core", "1.0", "1.5")
    found = lab.axis("core", "1.0", "1.5", base=conda_file(lab, "core"))
    assert [one.requirements for one in found] == [("core==1.0",), ("core==1.5",)]
    assert all(codes(one) == ["conda-axes-from-index"] and "libblas" in one.conda for one in found)


def test_what_gives_way_to_an_axis_is_listed_and_what_cannot_fails_its_cell(lab, channel):
    channel.publish_module("app", "1", depends=["core 1.0"])
    channel.publish_module("app", "2", depends=["core 2.0"])
    channel.publish_module("app", "3", depends=["nothing"])
    old, new, broken = lab.axis("app", "1", "2", "3", base=conda_file(lab, "app=1", "core=1.0", "libblas=*=*mkl"))
    assert (codes(old), codes(new), new.packages["core"]) == ([], ["packages-moved"], "2.0")
    assert new.conda["libblas"] == old.conda["libblas"]
    assert "nothing" in broken.error


def test_a_file_from_another_platform_gets_the_nearest_builds(lab, channel):
    lab.publish("appnope", "0.1")
    stated = ("libblas=3.9.0=20_osx64_mkl", "libcxx=16.0.6=hd57cbcb_0", "appnope=0.1=pyhd8ed1ab_0")
    environment = lab.one(environment=conda_file(lab, *stated))
    assert lab.run(environment, f"import appnope; {BLAS}") == "mkl"
    assert {note.code: note.fields["packages"] for note in environment.notes} == {
        "conda-builds-replaced": ("libblas",),
        "conda-packages-from-index": ("appnope",),
        "conda-libraries-missing": ("libcxx",),
    }


def test_an_explicit_listing_gives_the_same_environment_again(lab, channel):
    first = lab.one(environment=conda_file(lab, "core=1.0", "libblas=*=*openblas"))
    again = lab.one(environment=lab.write("explicit.txt", "\n".join(["@EXPLICIT", *first.conda.values()])))
    assert (again.key, again.notes) == (first.key, ())


@pytest.mark.parametrize(
    ("channels", "dependencies", "fields", "reason"),
    [
        (["pytorch", "defaults"], [], {}, "channel-not-allowed"),
        (["./channel é"], ["libblas=*=*mkl", "libcblas=*=*openblas"], {}, "conda-unsolvable"),
        (["./channel é"], [], {"needs_image": True}, "conda-not-in-containers"),
        (["nodefaults"], [], {}, "no-channel-named"),
    ],
)
def test_the_index_stands_in_only_with_a_warning(lab, channel, channels, dependencies, fields, reason):
    lab.publish("core", "1.0")
    environment = lab.one(environment=conda_file(lab, "core=1.0", *dependencies, channels=channels), **fields)
    assert (environment.requirements, environment.conda) == (("core==1.0",), {})
    assert (environment.notes[-1].code, environment.notes[-1].fields["reason"].code) == ("conda-not-used", reason)


def test_a_difference_that_the_index_cannot_install_is_named(lab):
    lab.publish("core", "1.0")
    files = [conda_file(lab, "core", "zlib=1.2", f"libblas=*=*{b}", name=f"{b}.yml", channels=[]) for b in ("a", "b")]
    for environment in lab.resolve(*(lab.request(environment=file) for file in files)):
        assert (codes(environment)[-1], environment.notes[-1].fields["packages"]) == (
            "conda-difference-lost",
            ("libblas",),
        )


def test_answers_are_remembered_until_a_refresh(lab, channel):
    lab.publish("core", "1.0")
    request = lab.request(environment=conda_file(lab, "core"))
    away = channel.folder.rename(lab.folder / "away")
    (fallen,) = lab.resolve(request)
    assert fallen.notes[-1].fields["reason"].code == "channel-unreadable"
    away.rename(channel.folder)
    assert lab.resolve(request) == [fallen]
    (first,) = lab.resolve(request, refresh=True)
    shutil.rmtree(channel.folder)
    assert "core" in first.conda and lab.resolve(request) == [first]


def test_a_channel_that_is_away_fails_only_a_new_axis_value_and_only_for_now(lab, channel):
    base = conda_file(lab, "core")
    (first,) = lab.axis("core", "1.0", base=base)
    away = channel.folder.rename(lab.folder / "away")
    same, new = lab.axis("core", "1.0", "2.0", base=base)
    assert same.key == first.key and "can't be used now" in new.error
    away.rename(channel.folder)
    assert "core" in lab.axis("core", "1.0", "2.0", base=base)[1].conda


def test_naming_a_channel_is_enough_to_leave_the_index(lab, channel):
    lab.publish("core", "1.0", "2.0")
    assert not lab.axis("core", "1.0", base=conda_file(lab, "core", channels=[]))[0].conda
    assert lab.axis("core", "1.0", base=conda_file(lab, "core"))[0].conda


def test_a_channels_credentials_are_used_and_never_stored(lab, channel, monkeypatch):
    password, token = "s3cret-t0ken", "ab-0123456789abcdef0123"
    shutil.copytree(channel.folder, lab.folder / "served/t" / token / "private")

    class Guarded(SimpleHTTPRequestHandler):
        def send_head(self):
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
            return super().send_head() if is_known else self.send_error(401)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Guarded, directory=lab.folder / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://me:{password}@127.0.0.1:{server.server_port}/t/{token}/private"
        monkeypatch.setenv("CONDA_ALLOWLIST_CHANNELS", f"http://127.0.0.1:{server.server_port}/private")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        environment = lab.one(environment=conda_file(lab, "core=1.0", channels=["defaults", address]))
        assert lab.run(environment, "import core; print(core.FROM)") == "conda"
        server.shutdown()
    assert codes(environment) == ["channel-skipped"]
    stored = json.dumps(encode(environment)) + "".join(file.read_text() for file in (lab.folder / "memory").iterdir())
    assert password not in stored and token not in stored


def test_a_package_that_is_not_what_the_channel_listed_fails_the_build(lab, channel):
    environment = lab.one(environment=conda_file(lab, "core=1.0"))
    next(channel.folder.glob("*/core-1.0-*")).write_bytes(b"cut short")
    with pytest.raises(building.BuildError, match="conda's packages can't be installed"):
        building.prepare(environment)


def test_condas_settings_say_where_channels_are(tmp_path):
    file = tmp_path / ".condarc"
    file.write_text(
        "channel_alias: https://mirror.invalid/\ncustom_channels: {own: 'https://own.invalid'}\n"
        "default_channels: [own]\ndenylist_channels: [bad]\nssl_verify: true"
    )
    settings = read_conda_settings({"HOME": str(tmp_path)})
    assert settings.addresses("conda-forge") == ["https://mirror.invalid/conda-forge"]
    assert settings.addresses("defaults") == ["https://own.invalid/own"]
    assert [settings.allows(f"https://mirror.invalid/{name}") for name in ("good", "bad")] == [True, False]
    file.write_text("default_channels: {a: b}")
    with pytest.raises(InputError, match=r"\.condarc isn't a valid conda configuration"):
        read_conda_settings({"HOME": str(tmp_path)})


@pytest.mark.parametrize("root", [{"CONDA_ROOT": "root"}, {"CONDA_EXE": "root/bin/conda"}, {"PATH": "root/bin"}])
def test_the_settings_of_condas_root_and_of_the_active_environment_count_in_condas_order(tmp_path, root):
    files = {
        "root/bin/conda": "",
        "root/.condarc": "channel_alias: https://root.invalid\ndenylist_channels: [a]\ncustom_channels: {x: /x}",
        "root/condarc.d/site.yml": "allowlist_channels:  #!final\n  - site",
        "home/.condarc": "channel_priority: disabled\ndenylist_channels: [b]\nallowlist_channels: [own]",
        "active/.condarc": "channel_priority: Strict\ncustom_channels: {y: /y}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "root/bin/conda").chmod(0o755)
    places = root | {"HOME": "home", "CONDA_PREFIX": "active"}
    settings = read_conda_settings({name: str(tmp_path / place) for name, place in places.items()})
    assert (settings.channel_alias, settings.channel_priority) == ("https://root.invalid", "strict")
    assert (settings.denylist_channels, settings.allowlist_channels) == (["b", "a"], ["site"])
    assert settings.custom_channels == {"x": "/x", "y": "/y"}


@pytest.mark.parametrize(
    ("build", "variant", "python"),
    [
        ("cpu_mkl_py311_h3d01f1a_100", "cpu_mkl", "3.11"),
        ("cuda120_py310h2c91c31_301", "cuda120", "3.10"),
        ("cuda112py39h9871d0b_200", "cuda112", "3.9"),
        ("py3.10_cuda11.7_cudnn8.5.0_0", "cuda11.7_cudnn8.5.0", "3.10"),
        ("20_linux64_openblas", "openblas", None),
        ("11_h4a7cf45_openblas", "openblas", None),
        ("h267e890_0_cpython", "cpython", None),
        ("pyhd8ed1ab_0", "conda", None),
        ("np2py312h0f77346_1", "conda", "3.12"),
    ],
)
def test_what_real_build_strings_say(build, variant, python):
    assert (variant_of(build), python_of(build)) == (variant, python)


def test_conda_forges_numpy_computes_with_the_blas_that_each_file_names(lab, monkeypatch):
    monkeypatch.delenv("ORCH_CACHE")  # the usual cache keeps the downloads
    lab.publish("app", "1", requires=["numpy"])
    files = [
        conda_file(
            lab,
            "python=3.11",
            "numpy=1.26.4",
            f"libblas=3.9.0=*{blas}",
            {"pip": ["app"]},
            name=f"{blas}.yml",
            channels=["conda-forge"],
        )
        for blas in ("openblas", "blis")
    ]
    code = (
        "import app, ctypes, numpy, sys\n"
        "ones = numpy.ones((3, 3)); blas = ctypes.CDLL(sys.prefix + '/lib/libblas.so.3')\n"
        "print(hasattr(blas, 'openblas_get_config'), hasattr(blas, 'bli_init'), (ones @ ones).sum())"
    )
    environments = lab.resolve(*(lab.request(environment=file) for file in files))
    assert [lab.run(found, code) for found in environments] == ["True False 27.0", "False True 27.0"]
    assert [found.notes for found in environments] == [(), ()]


@pytest.mark.slow
def test_a_node_without_rattler_fetches_it(lab, channel, monkeypatch):
    environment = lab.one(environment=conda_file(lab, "core=1.0"))
    monkeypatch.setattr(building, "find_spec", lambda name: None)
    for name in offline_variables(lab.wheels):
        monkeypatch.delenv(name)
    assert lab.run(environment, "import core; print(core.FROM)") == "conda"
    assert (lab.folder / "cache/tools/py-rattler/rattler").is_dir()


@pytest.mark.parametrize(
    ("system", "auto", "needed"),
    [("linux-x86_64", True, False), ("linux-x86_64", False, True), ("darwin-arm64", True, True)],
)
def test_only_runtime_auto_on_linux_gives_up_its_container_for_conda(lab, channel, system, auto, needed):
    node = replace(this_node(), labels={"os": system})
    placement = Placement(nodes=(node,), runtime="container", auto=auto)
    assert needs_image(placement) == needed
    environment = lab.one(environment=conda_file(lab, "core"), portable=True, needs_image=needed)
    assert bool(environment.conda) != needed
    if not needed:
        assert (narrow(placement, environment).runtime, narrow(placement, environment).note.code) == (
            "process",
            "process-for-conda",
        )
