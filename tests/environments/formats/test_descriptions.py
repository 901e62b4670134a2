import json
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.environments.diffing import diff_descriptions
from orchestrator.environments.formats.descriptions import parse_description, read_description
from orchestrator.errors import InputError
from orchestrator.report.text.notes import worded
from tests.support import ORCH

PACKAGES = {"numpy": "1.20", "pillow": "9.5.0", "torch": "2.0.1"}
SAMPLES = {
    "freeze": "numpy==1.20\nPillow==9.5.0\ntorch==2.0.1\n",
    "requirements": "# café\n--only-binary :all:\nnumpy == 1.20  # why\n"
    "pillow[xmp]==9.5.0 \\\n  --hash=sha256:00\ntorch===2.0.1\n",
    "pip list": "Package Version\n------- -------\nnumpy   1.20\nPillow  9.5.0\ntorch   2.0.1\n",
    "pip rows": "numpy   1.20\nPillow  9.5.0\ntorch   2.0.1\n",
    "pip json": json.dumps([{"name": name, "version": version} for name, version in PACKAGES.items()]),
    "conda list": (
        "# packages in environment at /home/zoë/envs/a:\n#\n# Name  Version  Build  Channel\n"
        "mkl  2021.4.0  h06a4308_640\nnumpy  1.20  py310h5f9d8c6_0\npillow  9.5.0  pypi_0  pypi\n"
        "python  3.10.9  h7a1cb2a_0\npytorch  2.0.1  py3.10_cuda11.7_cudnn8.5.0_0  pytorch\n"
    ),
    "conda export": "numpy=1.20=py310h5_0\npillow=9.5.0=pypi_0\npytorch=2.0.1=cpu_py310h1_0\nx265=3.5=h924138e_3\n",
    "conda explicit": "@EXPLICIT\n"
    + "".join(
        f"https://conda.invalid/linux-64/{name}-{version}-py310_0.conda#0a\n" for name, version in PACKAGES.items()
    ),
    "conda file": (
        "name: café\nchannels:\n  - pytorch\ndependencies:\n  - python=3.10\n  - pytorch::pytorch=2.0.1\n"
        "  - pytorch-cuda=11.7\n  - numpy==1.20\n  - pillow=9.4.0\n  - pip:\n      - Pillow==9.5.0\n"
    ),
    "collect_env": (
        "Collecting environment information...\nPyTorch version: 2.0.1\nCUDA used to build PyTorch: 11.7\n\n"
        "OS: Débian\nPython version: 3.10.9 (main)\nGPU models and configuration: \nGPU 0: Tesla T4\nGPU 1: Tesla T4\n"
        "[pip3] numpy==1.20\n[pip3] torch==2.0.1\n[conda] pillow 9.5.0 py310h6a678d5_0\n[conda] blas 1.0 mkl\n"
    ),
}
SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "trailing spaces": lambda text: text.replace("\n", " \t\n").encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n\n").replace("\\\n\n", "\\\n")).encode(),
    "fence": lambda text: f"It fails with this:\n\n```text\n{text}\n```\nAny idea?\n".encode(),
    "indented": lambda text: "".join(f"    {line}" for line in text.splitlines(True)).encode(),
    "prompt": lambda text: f"(base) me@box:~$ pip list\n{text}\n[notice] A new release of pip is available\n".encode(),
    "colour": lambda text: f"\x1b[32m{text}\x1b[0m".encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
}


def parse(text):
    return parse_description(text, Path("env.txt"))


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_kind_reads_the_same_however_it_was_saved(tmp_path, sample):
    path = tmp_path / "mon environnement é.txt"
    path.write_text(SAMPLES[sample], encoding="utf-8")
    clean = read_description(path)
    assert clean.packages == PACKAGES
    for way, save in SAVED.items():
        path.write_bytes(save(SAMPLES[sample]))
        assert read_description(path) == clean, way


@pytest.mark.parametrize("sample", ["pip list", "conda list", "conda file", "collect_env"])
def test_titles_and_letter_case_change_nothing(sample):
    text = SAMPLES[sample]
    for word in ("Package", "Version", "Name", "dependencies", "pip:", "PyTorch version", "Python version"):
        text = text.replace(word, word.upper())
    assert parse(f"The machine that works\n\n{text}") == parse(SAMPLES[sample])


def test_a_title_above_a_freeze_is_passed_over_aloud():
    found = worded(parse(f"The machine that works:\n{SAMPLES['freeze']}"))
    assert (found.packages, found.notes) == (PACKAGES, ("env.txt: 'The machine that works:' is taken for a title.",))


def test_conda_and_machine_details():
    listing, file, dump = (parse(SAMPLES[name]) for name in ("conda list", "conda file", "collect_env"))
    assert (listing.python, listing.native, listing.facts) == ("3.10.9", {"mkl": "2021.4.0"}, {"cuda": "11.7"})
    assert (file.python, file.facts, file.conda) == ("3.10", {"cuda": "11.7"}, ("numpy", "torch"))
    assert dump.facts == {"os": "Débian", "cuda": "11.7", "gpu": "Tesla T4", "gpu count": "2"}


@pytest.mark.parametrize(
    ("spec", "requirement"),
    [
        ("numpy=1.21", "numpy==1.21.*"),
        ("numpy=1.21=py39_0", "numpy==1.21"),
        ("numpy 1.21.2 py39_0", "numpy==1.21.2"),
        ("numpy >= 1.20, <2", "numpy<2,>=1.20"),
        ("numpy=1.21*", "numpy==1.21.*"),
        ("matplotlib-base", "matplotlib"),
        ("librosa=0.9.2", "librosa==0.9.2"),
    ],
)
def test_conda_specs_keep_their_meaning(spec, requirement):
    assert list(parse(f"dependencies:\n- {spec}").requirements.values()) == [(requirement,)]


def test_includes_options_and_markers(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/base.txt").write_text("-r ../main.txt\n-c limits.txt\n-f wheels\nsix")
    (tmp_path / "more/limits.txt").write_text("scipy<2")
    (tmp_path / "main.txt").write_text("-r more/base.txt\nnumpy==1; python_version<'3'\nnumpy==2; python_version>='3'")
    found = read_description(tmp_path / "main.txt")
    assert (found.packages, len(found.requirements["numpy"]), found.constraints) == ({}, 2, ("scipy<2",))
    assert found.sources == (f"--find-links={(tmp_path / 'more/wheels').as_uri()}",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numpy==1\n\nNumPy==2", "line 3: numpy is given as 1 and as 2"),
        ("numpy=1.2", "line 1: 'numpy=1.2' isn't a requirement"),
        ("--extra-index-ulr x", "Did you mean '--extra-index-url'"),
        ("-r missing.txt", "no file 'missing.txt'"),
        ("# nothing", "names no package"),
        ("dependencies: [a]\nDependencies: [b]", "line 2: 'dependencies' is given twice"),
        ("dependancies:\n- a", "Did you mean 'dependencies'"),
        ("dependencies:\n- a\n b: [", "line 3: this isn't valid YAML"),
        (SAMPLES["collect_env"] * 2, "a second collect_env dump"),
        (SAMPLES["pip list"] * 2, "two listings"),
        ("see https://me:hunter22@host.invalid now", r"https://\*\*\*@host"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_secret_variables_are_masked():
    assert parse("dependencies: [a]\nvariables: {HF_TOKEN: abc, MODE: 010}").variables == {
        "HF_TOKEN": "***",
        "MODE": "010",
    }


OVERSIZED = {
    "1 MiB": lambda: "a\n" * 600_000,
    "10,000 entries": lambda: "".join(f"a{number}\n" for number in range(20_000)),
    "20,000 characters": lambda: "a[" + "b," * 100_000,
    "20 levels": lambda: "dependencies: " + "[\n" * 100_000,
    "100 included": lambda: "-c env.txt",
    "limit of 10,000": lambda: "dependencies:\n- pip: [" + "a,\n" * 20_000 + "]\n",
    "500,000 values": lambda: "dependencies:\n- &a {pip: [" + "a,\n" * 5000 + "]}\n" + "- *a\n" * 50_000,
}


@pytest.mark.parametrize("limit", OVERSIZED)
def test_limits_refuse_within_little_memory_and_time(tmp_path, limit):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    (tmp_path / "env.txt").write_text(OVERSIZED[limit]())
    command = [*ORCH, "diff", "--good", "env.txt", "--bad", "env.txt"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == 2, done.stderr
    assert "env.txt" in done.stderr
    assert limit in done.stderr


PIECES = [
    *"\n =<>@;#:-[]{}'\"\\*&/.|,+_~!",
    "-e ",
    "-r ",
    "-i ",
    "://",
    "1.0",
    "é",
    "pip:",
    "git+",
    ".whl",
    "```",
    "- ",
]


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(list(SAMPLES.values())))
    for _ in range(draw(st.integers(1, 4))):
        place = draw(st.integers(0, len(text)))
        inserted = "".join(draw(st.lists(st.sampled_from(PIECES), max_size=4)))
        text = text[:place] + inserted + text[place + draw(st.integers(0, 6)) :]
    return text


@settings(max_examples=600)
@given(damaged() | st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_gives_a_description_or_a_clear_error(text):
    with suppress(InputError):
        found = parse(text)
        assert set(found.packages) <= set(found.requirements)
        diff_descriptions([parse(SAMPLES["freeze"])], [found])


@given(
    st.dictionaries(
        st.from_regex(r"x[a-z]{5}(-[a-z0-9]{1,4})?", fullmatch=True),
        st.from_regex(r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]", fullmatch=True),
        min_size=1,
    )
)
def test_listings_of_one_environment_agree(packages):
    forms = [
        ("", "{}=={}"),
        ("Package Version\n", "{} {}"),
        ("# Name Version Build\n", "{} {} py_0"),
        ("dependencies:\n", "- {}={}"),
    ]
    for header, row in forms:
        assert parse(header + "\n".join(row.format(*item) for item in packages.items())).packages == packages


@pytest.mark.parametrize(
    ("text", "channel"),
    [
        ("channels: [own, nodefaults]\ndependencies: [numpy=1.26.4=py_0]", "own"),
        ("channels: own\ndependencies:\n- numpy[version='1.26.4', build=py_0]", "own"),
        ("dependencies:\n- own/linux-64::numpy=1.26.4[build=py_0]", "own"),
        ("# Name Version Build Channel\nnumpy 1.26.4 py_0 own\nsix 1.16 pypi_0 pypi", "own"),
        ("@EXPLICIT\nhttps://me:pw@c.invalid/own/noarch/numpy-1.26.4-py_0.conda#0a", "https://***@c.invalid/own"),
        ('{"packages": [{"name": "numpy", "version": "1.26.4", "build_string": "py_0", "channel": "own"}]}', "own"),
    ],
)
def test_each_way_of_naming_a_channel_and_a_build(text, channel):
    found = parse(text)
    assert found.channels == (channel,)
    assert [(spec.name, spec.version, spec.build) for spec in found.conda_specs] == [("numpy", "1.26.4", "py_0")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nmetadata:\n  content_hash:\n    linux-64: ab\n  channels:\n  - url: own", "conda-lock render"),
        ("version: 6\nenvironments:\n  default:\n    channels:\n    - url: own", "is pixi's lock"),
        ('[workspace]\nchannels = ["own"]\n[dependencies]\nnumpy = "*"', "is pixi's manifest"),
    ],
)
def test_other_conda_tools_files_get_their_kind_and_a_way_out(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)
