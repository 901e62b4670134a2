import io
import os
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest

from orchestrator.errors import InputError, OrchError
from orchestrator.execution.workdir import inputs
from orchestrator.execution.workdir.archives import Packer, unpack
from orchestrator.execution.workdir.inputs import describe_inputs, fingerprint
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.records.matrix import Matrix


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@localhost", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def files_of(snapshot):
    with tarfile.open(fileobj=io.BytesIO(snapshot.archive)) as archive:
        return {member.name for member in archive if not member.isdir()}


@pytest.fixture
def matrix(tmp_path):
    write(tmp_path / "job", {"train.py": "pass"})
    return Matrix(name="m", workdir=tmp_path / "job", command=("python", "train.py"))


@pytest.mark.parametrize("repository", [None, "job", "."])
def test_ignored_files_environments_and_caches_are_left_out(matrix, tmp_path, repository):
    kept = {
        ".gitignore": "*.pt\n!keep.pt\n/data/\n",
        "keep.pt": "",
        "a/.gitignore": "local\n",
        "a/data/x": "",
        "local": "",
    }
    dropped = ["last.pt", "a/b.pt", "data/x", "a/local", "py/pyvenv.cfg", "c/conda-meta/x", "__pycache__/x", ".orch/x"]
    write(matrix.workdir, kept | dict.fromkeys([*dropped, "slurm-12.out"], ""))
    if repository:
        git(tmp_path / repository, "init")
    snapshot = take_snapshot(matrix.snapshot_request)
    assert files_of(snapshot) == {"train.py", *kept}
    assert set(snapshot.left_out) == {"last.pt", "a/b.pt", "data", "a/local", "py", "c"}


def test_a_tracked_file_and_the_script_are_kept_though_a_pattern_matches_them(matrix):
    write(matrix.workdir, {".gitignore": "*.py\n", "model.py": "", "other.py": ""})
    git(matrix.workdir, "init")
    git(matrix.workdir, "add", "-f", "model.py")
    assert files_of(take_snapshot(matrix.snapshot_request)) == {".gitignore", "train.py", "model.py"}


@pytest.mark.parametrize("pattern", ["job/", "outer/", "*"])
def test_a_workdir_that_its_repository_ignores_is_still_copied(tmp_path, pattern):
    write(tmp_path, {".gitignore": pattern, "outer/job/train.py": "", "outer/job/model.py": ""})
    git(tmp_path, "init")
    matrix = Matrix(name="m", workdir=tmp_path / "outer/job", command=("python", "train.py"))
    assert files_of(take_snapshot(matrix.snapshot_request)) == {"train.py", "model.py"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_ignore_file_counts_as_windows_saves_it(matrix, encoding):
    write(matrix.workdir, {".gitignore": "big\r\n\\\r\n[z-a]\r\n".encode(encoding), "big": ""})
    assert take_snapshot(matrix.snapshot_request).left_out == ("big",)


def test_the_digest_follows_the_code_and_nothing_else(matrix, tmp_path, monkeypatch):
    matrix = replace(matrix, source=matrix.workdir / "m.txt", inputs={"data": str(matrix.workdir / "data")})
    monkeypatch.setenv("ORCH_HOME", str(matrix.workdir / "store"))
    first = take_snapshot(matrix.snapshot_request).digest
    result = '{\n  "format": 1,\n  "sweep": "m-1"}'
    write(
        matrix.workdir,
        {"m.txt": "", "next.yaml": "command: x\nseeds: 2\n", "data/x": "", "store/x": "", "r.json": result},
    )
    logs = {"first.log": "m-55b1bc3d: 8 cells\nstarting Ray\n", "out": "diverged: ...\nReport: /a/m-1/report.html\n"}
    write(matrix.workdir, logs)
    os.utime(matrix.workdir / "train.py", (0, 0))
    assert take_snapshot(matrix.snapshot_request).digest == first
    seen = {first}
    for change in (
        {"train.py": "1"},
        {"config.yaml": "command: x\nlr: 1\n"},
        {"a/b.py": ""},
        {"r.json": "{}"},
        {"out": "1"},
    ):
        write(matrix.workdir, change)
        seen.add(take_snapshot(matrix.snapshot_request).digest)
    assert len(seen) == 6


@pytest.mark.parametrize("redirection", ["> run.log", "| tee run.log"])
def test_the_file_that_takes_orchs_own_output_is_no_code(matrix, redirection):
    program = (
        "from orchestrator.records.matrix import Matrix; "
        "from orchestrator.execution.workdir.snapshots import *; print('started', flush=True); "
        "print(take_snapshot(Matrix(name='m', workdir=Path.cwd(), command=('x',)).snapshot_request).digest)"
    )
    expected = take_snapshot(matrix.snapshot_request).digest
    subprocess.run(["sh", "-c", f'"$0" -c "$1" {redirection}', sys.executable, program], cwd=matrix.workdir, check=True)
    assert (matrix.workdir / "run.log").read_text().split() == ["started", expected]


def test_a_script_outside_the_workdir_is_hashed_but_other_named_paths_are_not(matrix, tmp_path):
    write(tmp_path, {"far/train.py": "", "far/data.csv": ""})
    matrix = replace(matrix, command=("python", f"{tmp_path}/far/train.py", f"{tmp_path}/far/data.csv"))
    first = take_snapshot(matrix.snapshot_request).digest
    write(tmp_path, {"far/data.csv": "1"})
    assert take_snapshot(matrix.snapshot_request).digest == first
    write(tmp_path, {"far/train.py": "1"})
    assert take_snapshot(matrix.snapshot_request).digest != first


def test_a_workdir_over_the_limit_gets_the_line_to_add_and_that_line_works(matrix):
    write(matrix.workdir, {"images/a": "x" * 600, "images/b": "x" * 600})
    matrix = replace(matrix, workdir_limit=1000)
    with pytest.raises(InputError, match=f"`inputs: {{images: {matrix.workdir}/images}}`"):
        take_snapshot(matrix.snapshot_request)
    matrix = replace(matrix, inputs={"images": f"{matrix.workdir}/images"})
    assert files_of(take_snapshot(matrix.snapshot_request)) == {"train.py"}
    assert describe_inputs(matrix.inputs, matrix.workdir)[0].inside == "images"


def test_a_copy_keeps_modes_ages_and_inner_links_and_has_no_link_to_the_outside(matrix, tmp_path):
    write(tmp_path, {"far/x": "far"})
    for name, target in {
        "inner": matrix.workdir / "train.py",
        "outer": tmp_path / "far",
        "up": "..",
        "broken": "/no",
    }.items():
        (matrix.workdir / name).symlink_to(target)
    os.mkfifo(matrix.workdir / "pipe")
    (matrix.workdir / "empty").mkdir()
    (matrix.workdir / "train.py").chmod(0o755)
    os.utime(matrix.workdir / "train.py", (1000, 1000))
    unpack(take_snapshot(matrix.snapshot_request).archive, copy := tmp_path / "copy")
    assert sorted(os.listdir(copy)) == ["empty", "inner", "outer", "train.py"]
    assert (copy / "inner").resolve() == copy / "train.py"
    assert (copy / "outer/x").resolve() == copy / "outer/x"
    assert ((copy / "train.py").stat().st_mode & 0o777, (copy / "train.py").stat().st_mtime) == (0o755, 1000)


@pytest.mark.parametrize(
    "members",
    [
        [("../escaped", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, "..")],
        [("up", tarfile.SYMTYPE, ".."), ("up/escaped", tarfile.SYMTYPE, "x")],
        [("up", tarfile.SYMTYPE, ".."), ("up/escaped", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "../other")],
    ],
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    with pytest.raises(OrchError, match="outside its folder"):
        unpack(packed.getvalue(), tmp_path / "copy")
    assert os.listdir(tmp_path) == ["copy"]


def test_an_absolute_name_stays_inside_the_folder(tmp_path):
    packer = Packer()
    packer.add_file(f"{tmp_path}/escaped", b"", tmp_path.stat())
    unpack(packer.finish(), tmp_path / "copy")
    assert os.listdir(tmp_path) == ["copy"] and list((tmp_path / "copy").rglob("escaped"))


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="every release of this Python has the filter")
def test_a_python_without_the_filter_still_unpacks(matrix, tmp_path, monkeypatch):
    write(matrix.workdir, {"lib/core.py": "x"})
    monkeypatch.delattr(tarfile, "data_filter")
    unpack(take_snapshot(matrix.snapshot_request).archive, copy := tmp_path / "copy")
    assert (copy / "lib/core.py").read_text() == "x" and (copy / "lib").stat().st_mode & 0o700 == 0o700


def test_a_revision_is_read_whole_and_leaves_the_checkout_alone(matrix, tmp_path):
    write(tmp_path, {"job/.gitattributes": "train.py export-ignore\n", "beside": "", "job/lib/core.py": "old"})
    for folder in (matrix.workdir / "lib", tmp_path):
        git(folder, "init")
        git(folder, "add", ".")
        git(folder, "commit", "-m", "first")
    write(matrix.workdir, {"lib/core.py": "new", "staged.py": ""})
    git(tmp_path, "add", "job/staged.py")
    before = git(tmp_path, "status", "--porcelain")
    snapshot = take_snapshot(matrix.snapshot_request, revision="HEAD")
    unpack(snapshot.archive, tmp_path / ".git/copy")
    assert files_of(snapshot) == {".gitattributes", "train.py", "lib/core.py"}
    assert (tmp_path / ".git/copy/lib/core.py").read_text() == "old"
    assert git(tmp_path, "status", "--porcelain") == before
    for unknown in ("v9", "--all"):
        with pytest.raises(InputError, match=f"no revision '{unknown}'"):
            take_snapshot(matrix.snapshot_request, revision=unknown)


def test_a_revision_needs_a_repository(matrix):
    with pytest.raises(InputError, match="needs a git repository"):
        take_snapshot(matrix.snapshot_request, revision="HEAD")


def test_a_small_input_is_known_by_every_byte_and_not_by_its_place(tmp_path):
    write(
        tmp_path,
        {"a/x": b"0" * 99_999, "b/x": b"0" * 99_999, "c/x": b"0" * 50_000 + b"1" + b"0" * 49_998, "d/y": b"0" * 99_999},
    )
    digests = [fingerprint(tmp_path / name) for name in "abcd"]
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_large_input_is_known_by_its_size_and_a_sample(tmp_path):
    seen = set()
    with (tmp_path / "large").open("wb", buffering=0) as file:
        for size, offset in ((2**40, 0), (2**40, 2**40 - 1), (2**40 + 1, 0)):
            file.truncate(size)
            os.pwrite(file.fileno(), b"1", offset)
            seen.add(fingerprint(tmp_path / "large"))
    (tmp_path / "large").unlink()
    assert len(seen) == 3


def test_many_files_are_known_by_all_their_names_and_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "WHOLE_FILES", 10)
    write(tmp_path, {f"{number:03}": "x" for number in range(300)})
    first = fingerprint(tmp_path)
    write(tmp_path, {"001": "xx"})
    assert fingerprint(tmp_path) != first
