"""A place in the user's source whose value is recorded."""

from __future__ import annotations

from typing import Any

SITES: list[Site] = []  # rewritten code names a site by its index here


class Site:
    """`key` holds no line number, so that it finds the same expression in another revision."""

    def __init__(self, kind: str, key: str, place: dict[str, Any], scopes: tuple[str, ...] = ()) -> None:
        self.kind, self.key, self.place, self.scopes = kind, key, place, scopes
        self.name = ""  # of a variable or an attribute
        self.label = ""  # what it is to the expression around it; a root has none
        self.binds: tuple[str, ...] = ()
        self.unpacks: tuple[str, ...] = ()  # the targets of `a, b.c = ...`, as operands are labelled
        self.returns = False  # its value goes to whatever call is running
        self.parameter_of = ""  # the scope of the function, for a variable that is its parameter
        self.is_nested = False  # in a comprehension, which may share its frame with the expression around it
        self.guard: Site | None = None  # the test or the loop that it runs under
        self.latest: Any = None
        self.visits = self.total = 0
        self.context: Any = None
        self.index = len(SITES)
        SITES.append(self)
