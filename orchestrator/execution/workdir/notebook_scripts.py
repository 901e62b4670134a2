"""Turns a notebook into a plain script, in which each cell keeps its lines."""

import ast
import json
import re
import sys
import warnings
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.notebooks import CELL_START, SHOWN
from orchestrator.text import decode

_WITHOUT_EFFECT = re.compile(
    r"(pip|conda|mamba|micromamba|uv|matplotlib|autoreload|aimport|config|tensorboard|pinfo2?|psearch) "
    r"|(re)?load_ext (autoreload|tensorboard)"
)
_INSTALL = re.compile(
    r"""(?:^|(?<=&&)|(?<=\|\|)|(?<=;))([ \t]*[!%]?)(?:sudo +|uv +|\S+ +-m +|\w+=\S* +)*"""
    r"""(?:\S*/)?(?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get) +"""
    r"""(?:-\S+ +|env +)*(?:(?:un)?install|update|remove)\b"""
    r"""(?:\\\n|"[^"\n]*"|'[^'\n]*'|(?!&&|\|\||;).)*""",
    re.MULTILINE,
)
_WRAPPER = re.compile(r"%%(time|capture)( +--?[\w-]+)*\s*")  # with a name, %%capture keeps the output for later
_MAGIC_CALL = re.compile(r"(.*?)get_ipython\(\)\.(run_line_magic|system|getoutput)\((['\"].*)\)\n")


def read_notebook(path: Path, name: str) -> str:
    try:
        return decode(path.read_bytes(), name)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give the path of a notebook.") from error


def script_of(text: str, name: str) -> str:
    """`name` is the notebook's, for messages."""
    futures: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sources = enumerate(_sources(text, name), 1)
        cells = [_as_python(source, f"{name}, cell {number}", futures) for number, source in sources]
    start = Path(__file__).with_name("notebook_start.py").read_text()
    first = "; ".join([*dict.fromkeys(futures), f'exec(compile({start!r}, "<notebook>", "exec"), {{}})'])
    return "".join([f"{first}\n", *(f"{CELL_START}\n{cell}" for cell in cells)])


def _sources(text: str, name: str) -> list[str]:
    """Those of the cells that Jupyter would number."""
    import nbformat  # slow to import

    fix = "Save it again from Jupyter, or restore it from git."
    if not text.strip():
        raise InputError(f"{name} is an empty file. {fix}")
    try:
        notebook = nbformat.convert(nbformat.reader.reads(text), 4)
        about = notebook.metadata
        language = str(about.get("kernelspec", {}).get("language") or about.get("language_info", {}).get("name") or "")
        sources = ["".join(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
    except Exception as error:  # nbformat raises whatever a wrong shape leads to
        if isinstance(cause := error.__cause__, json.JSONDecodeError):
            raise InputError(f"{name}, line {cause.lineno}: the notebook is damaged ({cause.msg}). {fix}") from error
        raise InputError(f"{name} isn't in the format of a notebook ({str(error)[:200]}). {fix}") from error
    if language and "python" not in language.lower():
        raise InputError(f"{name} is a notebook in {language}, and orch runs only Python. Name a Python notebook.")
    if not (sources := [re.sub(r"\r\n?", "\n", source) for source in sources if source.strip()]):
        raise InputError(f"{name} has no code to run. Add a code cell and save it, or name another notebook.")
    return sources


def _as_python(source: str, place: str, futures: list[str]) -> str:
    """What must stand at the script's top is moved to `futures`."""
    source = source.rstrip() + "\n"
    try:
        try:
            tree = ast.parse(source)
        except SyntaxError:
            tree = ast.parse(source := _without_magics(source))
        compile(tree, place, "exec", dont_inherit=True)
        lines = source.encode().splitlines(keepends=True)  # as columns are counted
    except (SyntaxError, ValueError, RecursionError, RuntimeError) as error:
        problem, line = getattr(error, "msg", str(error)), getattr(error, "lineno", None) or 1
        fix = "Use asyncio.run." if "outside" in problem and re.search("await|async", problem) else "Fix the cell."
        raise InputError(f"{place}, line {line}: Python 3.{sys.version_info[1]} says: {problem}. {fix}") from error
    for node in reversed(tree.body):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        if is_future or isinstance(node, ast.Global):  # neither may follow an earlier cell's code
            futures += [ast.unparse(node)] * is_future
            lines[first : last + 1] = [before + b"pass" + after, *[b"\n"] * (last - first)]
        elif node is tree.body[-1] and isinstance(node, ast.Expr) and not after.lstrip().startswith(b";"):
            lines[first] = before + SHOWN.encode() + lines[first][node.col_offset :]
    return b"".join(lines).decode().replace(CELL_START, "#")


def _without_magics(source: str) -> str:
    from IPython.core.inputtransformer2 import TransformerManager, cell_magic

    manager, lines, blank = TransformerManager(), re.findall(".*\n", source), 0
    while lines and (not lines[0].strip() or _WRAPPER.fullmatch(lines[0].lstrip())):
        lines, blank = lines[1:], blank + 1
    for transform in manager.cleanup_transforms:
        lines = transform(lines)
    if lines and lines[0].startswith("%%"):
        is_a_file = lines[0].startswith(("%%writefile", "%%file"))
        lines = cell_magic(lines if is_a_file else _INSTALL.sub(r"\1true ", "".join(lines)).splitlines(keepends=True))
    elif len(lines) == 1 and re.match(r"(pip|conda|ls|cd|pwd|cat|mkdir|env)\s", lines[0]):  # these need no %
        lines = [f"%{lines[0]}"]
    while True:
        changed, new = manager.do_one_token_transform(lines)
        if not changed or new == lines:
            return "\n" * blank + "".join(lines)
        at = next(at for at, (old, line) in enumerate(zip(lines, new, strict=False)) if old != line)
        # A magic that is continued over several lines has become one.
        lines = [*new[:at], _simplified(new[at]), *["\n"] * (len(lines) - len(new)), *new[at + 1 :]]


def _simplified(line: str) -> str:
    """Installs would change the environment that is being compared, and %time would hide its line."""
    if not (call := _MAGIC_CALL.fullmatch(line)):
        return line
    start, method, arguments = call[1], call[2], ast.literal_eval(f"({call[3]},)")
    nothing = f"{start}{'[]' if '=' in start else 'pass'}\n"
    if method != "run_line_magic":
        command = _INSTALL.sub(r"\1true ", arguments[0])
        is_empty = all(re.fullmatch(r"true|cd \S+|", part.strip()) for part in re.split(r"&&|\|\||;", command))
        return nothing if is_empty else f"{start}get_ipython().{method}({command!r})\n"
    if arguments[0] == "time":
        return f"{start}{arguments[1]}\n" if arguments[1] else nothing
    return nothing if _WITHOUT_EFFECT.match(" ".join(arguments)) else line
