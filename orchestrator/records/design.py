"""`design: auto`: what a search chose to run, and what it left out."""

from dataclasses import dataclass

from orchestrator.records.notes import Note

Combination = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """Two combinations, compared on seeds that had no part in choosing them."""

    sides: tuple[Combination, Combination]
    seeds: tuple[int, ...]  # set aside for it, and shared only with those chosen at the same time
    count: int  # how many of them have been asked for
    share: float = 1.0  # of one comparison's allowance of false alarms
    extremes: bool = False  # the sides differ in many axes, so it can show a gap and can't say whose it is


@dataclass(frozen=True, kw_only=True)
class DesignLog:
    """With the runs, all that the verdict needs."""

    screen_seeds: tuple[int, ...]
    looks: tuple[int, ...]  # the seed counts at which a confirmation is judged
    confirmations: tuple[Confirmation, ...] = ()
    unrunnable: tuple[int, ...] = ()  # places among the matrix's combinations
    finished: bool = False


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What the search tried of the grid. Field names are keys of the JSON result."""

    grid_runs: int
    combinations: int
    tried: int
    untried: tuple[Combination, ...] = ()  # the first thousand
    untried_together: tuple[Combination, ...] = ()  # the fewest values, up to three, that never met in a run
    cleared: tuple[str, ...] = ()
    not_cleared: tuple[str, ...] = ()  # neither cleared nor blamed
    notes: tuple[Note, ...] = ()  # the screen, then each confirmation
