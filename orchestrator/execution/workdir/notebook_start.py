"""What a kernel gives a notebook. This text is the start of each notebook's script, and the cell's Python runs it."""

import builtins
import functools
import importlib.machinery
import os
import re
import sys
from typing import Any

main: Any = sys.modules["__main__"]


def display(*values: Any, **_: Any) -> None:
    for value in values:
        print(re.sub(r" at 0x[0-9a-f]+>", ">", repr(value)))  # an address differs in every run


class Notebook:
    """Assigning to `shown` prints a value, so that a cell's last expression needs only a prefix."""

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = value
        if value is not None:
            main._ = value
            display(value)


@functools.lru_cache(None)
def get_ipython() -> Any:
    try:
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
    except ImportError:
        # The error by which notebooks tell that there is no IPython.
        raise NameError("This notebook's magics need IPython. Install it, or add ipython to `packages`.") from None
    import atexit
    import shutil
    import tempfile

    folder = tempfile.mkdtemp()  # in place of the user's profile
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
    InteractiveShell.init_virtualenv = lambda _: None
    shell = InteractiveShell.instance(user_module=main, ipython_dir=folder, config=config)
    shell.system = shell.system_raw
    vars(builtins).update(display=display)
    return shell


os.chdir(os.path.dirname(os.path.abspath(main.__file__)))
os.environ.setdefault("MPLBACKEND", "agg")  # or plt.show() would wait for a window to close
main.__spec__ = importlib.machinery.ModuleSpec("__main__", main.__loader__)  # or a spawned worker would run every cell
vars(builtins).update(display=display, get_ipython=get_ipython, _notebook=Notebook())
