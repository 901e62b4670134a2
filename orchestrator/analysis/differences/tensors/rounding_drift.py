"""The rounding that has built up between two runs so far, against which each new distance is judged."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import Pair
from orchestrator.records.locations import Identity


@dataclass
class RoundingDrift:
    """A distance explains what follows it only while it is new.

    A tensor that has long been far apart while the outputs agreed, such as a bias that BatchNorm takes away, has shown
    that it does no harm, and must not blunt the search.
    """

    eps: float = 0.0  # of the coarsest arithmetic seen
    outputs: float = 0.0  # the largest distance between the models' outputs in training
    evaluation: float = 0.0
    exposure: float = 0.0  # `outputs`, summed over the steps
    gradients: float = 0.0  # fades, as one ReLU that rounding flipped says little about later steps
    gradient_peak: float = 0.0  # the largest norm
    new_in_state: float = 0.0
    new_in_pass: float = 0.0
    typical_weight: float = 0.0  # a root mean square
    levels: dict[tuple[str, Identity], float] = field(default_factory=dict)  # each tensor's largest distance
    largest: dict[str, float] = field(default_factory=dict)  # the same, over each group

    def level(self, group: str, where: Identity) -> float:
        return self.levels.get((group, where), 0.0)

    def record(self, group: str, where: Identity, distance: float) -> float:
        """Returns the distance if it is news, and else 0."""
        earlier = self.level(group, where)
        self.levels[group, where] = max(earlier, distance)
        self.largest[group] = max(self.largest.get(group, 0.0), distance)
        return distance if distance > 2 * earlier else 0.0

    def record_state(self, pair: Pair) -> None:
        group = "buffers" if pair.one.is_buffer else "parameters"
        news = self.record(group, pair.one.location.identity, self.state_distance(pair))
        if not pair.one.is_buffer:
            self.new_in_state = max(self.new_in_state, news)

    def state_distance(self, pair: Pair) -> float:
        """Beside a typical weight at the least, or a bias that starts at zero would always look far apart."""
        return pair.distance(self.typical_weight * math.sqrt(pair.one.tensor.size if pair.one.tensor else 0))

    def weigh(self, state: Sequence[Pair]) -> None:
        sizes = [pair.one.tensor.rms for pair in state if pair.one.tensor and pair.norm and not pair.one.is_buffer]
        self.typical_weight = statistics.median_high(sizes) if sizes else self.typical_weight

    def upstream(self) -> float:
        return max(self.outputs, self.new_in_state, self.new_in_pass)

    def in_state(self) -> float:
        return max(self.largest.get("parameters", 0.0), self.largest.get("buffers", 0.0))

    def non_smooth_bar(self) -> float:
        now = max(self.outputs, self.new_in_pass, self.eps / 2)
        return rounding_bounds.non_smooth(now, self.exposure + now)
