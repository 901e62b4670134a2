"""Makes seeded random calls on files in each of some folders, and prints all that a script could learn from them."""

import glob
import io
import os
import random
import shutil
import sys
from pathlib import Path

NAMES = ["a", "b", "d", "e", "link", "d/a", "d/e", "d/e/a", "e/a", "link/a", "link/e", "d/../a", "to-a"]


def plant(folder):
    os.makedirs(f"{folder}/d/e")
    for name in ("a", "d/a", "d/e/a"):
        Path(folder, name).write_text(name)
    os.symlink("d", f"{folder}/link")
    os.symlink(f"{folder}/a", f"{folder}/to-a")


def contents(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            what = os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_text()
            found[str(path.relative_to(folder))] = str(what).replace(str(folder), "")
    return sorted(found.items())


def write(opener, mode):
    def call(path, _):
        with opener(path, mode) as file:
            file.write(b"+")

    return call


def by_descriptor(path, _):
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    file = os.open(os.path.basename(path), os.O_WRONLY | os.O_CREAT | os.O_APPEND, dir_fd=folder)
    os.write(file, b"fd")
    os.close(file)
    os.close(folder)


def from_inside(path, _):
    here = os.getcwd()
    os.chdir(path)
    try:
        Path("b").write_text("inside")
        return os.path.relpath(os.getcwd(), here), sorted(os.listdir())
    finally:
        os.chdir(here)


def link_to(path, other):
    os.symlink(os.path.basename(other), path)


CALLS = [
    *(write(open, mode) for mode in ("wb", "ab", "xb", "r+b")),
    *(write(io.FileIO, "w"), by_descriptor, from_inside, link_to, os.rename, os.replace),
    lambda path, other: bool(shutil.move(path, other)),
    lambda path, other: bool(shutil.copy2(path, other)),
    lambda path, _: Path(path).read_text(),
    lambda path, _: Path(path).touch(),
    lambda path, _: Path(path).unlink(),
    lambda path, _: (Path(path).exists(), os.path.isdir(path), os.path.lexists(path), os.access(path, os.R_OK)),
    lambda path, _: os.mkdir(path),
    lambda path, _: os.makedirs(path, exist_ok=True),
    lambda path, _: os.rmdir(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: sorted(map(os.path.basename, glob.glob(f"{path}/*"))),
    lambda path, _: sorted((each.name, each.is_file()) for each in Path(path).glob("*")),
]

if __name__ == "__main__":
    for seed, folder in enumerate(sys.argv[1:]):
        draws = random.Random(seed)
        os.chdir(folder)
        for _ in range(25):
            number, names = draws.randrange(len(CALLS)), draws.sample(NAMES, 2)
            start = draws.choice(["", f"{folder}/"])
            try:
                outcome = CALLS[number](*(start + name for name in names))
            except OSError as error:
                outcome = "missing" if isinstance(error, FileNotFoundError) else "refused"
            print(seed, number, names, outcome, contents(folder))
