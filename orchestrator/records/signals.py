"""What a verdict tells a program, as an exit status or a test's result. Only a clean answer is a green light."""

from enum import IntEnum


class Signal(IntEnum):
    """The values are exit statuses."""

    CLEAR = 0
    ALARM = 1
    NO_ANSWER = 3


_CLEAR = ("identical", "within-noise", "same", "no-difference", "baseline", "ok", "improved", "passed")
_ALARMS = ("diverged", "different", "found", "regressed", "failed")


def signal_of(*verdicts: str) -> Signal:
    """For verdicts of any command. An alarm outranks the lack of an answer, and that outranks all clean answers."""
    if any(verdict in _ALARMS for verdict in verdicts):
        return Signal.ALARM
    return Signal.CLEAR if verdicts and all(verdict in _CLEAR for verdict in verdicts) else Signal.NO_ANSWER
