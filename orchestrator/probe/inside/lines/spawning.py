"""Tells a spawned worker which lines made the objects that it is sent. A forked one knows from its parent's memory."""

from __future__ import annotations

import functools
from typing import Any, Callable

from .tracer import Tracer

_ATTRIBUTE = "_orch_origins"


class _Later:
    """Pickles as the list that `make` gives at that moment, so it loads in a Python without the probe too."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __reduce__(self) -> Any:
        return list, (self._make() or [],)


def follow(reduction: Any, tracer: Tracer) -> None:
    """`reduction` is multiprocessing's, through which `spawn` and `forkserver` send a process its arguments."""
    from multiprocessing.process import BaseProcess

    dump, bootstrap = reduction.dump, BaseProcess._bootstrap  # type: ignore[attr-defined]

    def origins(pickler: Any) -> list[Any]:
        sent = {key: value for key, (_, value) in pickler.memo.copy().items()}
        return [tracer.log.written, tracer.provenance.exported(sent)]

    def adopt(written: int, exported: Any) -> None:
        tracer.log.written = max(tracer.log.written, written)  # what happens here comes later
        tracer.provenance.adopt(*exported)

    @functools.wraps(dump)
    def dump_with_origins(sent: Any, file: Any, protocol: int | None = None) -> None:
        if tracer.stopped or not isinstance(sent, BaseProcess):
            dump(sent, file, protocol)
            return
        # It is the last attribute, so by its turn the pickler knows all that is sent, and only refers to it.
        pickler = reduction.ForkingPickler(file, protocol)
        vars(sent)[_ATTRIBUTE] = _Later(lambda: tracer.shielded(origins, pickler))
        try:
            pickler.dump(sent)
        finally:
            del vars(sent)[_ATTRIBUTE]

    @functools.wraps(bootstrap)
    def bootstrap_with_origins(process: Any, *args: Any, **kwargs: Any) -> Any:
        if vars(process).get(_ATTRIBUTE):
            tracer.shielded(adopt, *vars(process).pop(_ATTRIBUTE))
        return bootstrap(process, *args, **kwargs)

    reduction.dump, BaseProcess._bootstrap = dump_with_origins, bootstrap_with_origins  # type: ignore[attr-defined]
