"""What a task declares: its steps, what each may spend, and the blocks that sites send."""

import math
from dataclasses import dataclass
from typing import Literal

RECORDS = "records"  # The only part of a task whose sites all hold one kind of data.


@dataclass(frozen=True)
class Schedule:
    """How long DP-SGD runs in one round. The count is the declared one, so the result is public."""

    batch: int
    epochs: float = 1.0
    steps: int | None = None  # A fixed number of steps, in place of `epochs`.

    def rate(self, count: int) -> float:
        return min(1.0, self.batch / count)

    def repeats(self, count: int) -> int:
        return self.steps or max(1, round(self.epochs / self.rate(count)))


@dataclass(frozen=True)
class Spend:
    """One use of the privacy budget in a step, with its `share` relative to all others in the plan.

    Without a schedule it pays for the sum blocks that name it, which the framework noises.
    With one it pays for DP-SGD, which the task runs at the noise given in `Job.mechanisms`.
    """

    name: str
    share: float
    part: str = RECORDS
    schedule: Schedule | None = None


@dataclass(frozen=True)
class Step:
    """One exchange. The framework adds the cost of the declared count to a site's first."""

    name: str
    spends: tuple[Spend, ...] = ()


@dataclass(frozen=True)
class SumBlock:
    """Exact integers, added over the sites.

    One record changes the block by at most `touches` pieces on separate entries, each of L2 norm at
    most `clip`. The block gets `share` of its spend, relative to the step's other blocks of that spend.
    """

    name: str
    shape: tuple[int, ...]
    spend: str
    clip: float = 1.0
    touches: int = 1
    share: float = 1.0
    part: str = RECORDS
    bound: float = 2.0**53  # The declared range, noise included: wide enough for any real count.
    bits: Literal[16, 32, 64] = 64

    @property
    def sensitivity(self) -> float:
        return self.clip * math.sqrt(self.touches)


@dataclass(frozen=True)
class MeanBlock:
    """Real values within ±`bound`, averaged by the sites' declared counts of `part`.

    The framework adds no noise here: under privacy the values must derive from DP-SGD alone.
    """

    name: str
    shape: tuple[int, ...]
    bound: float
    part: str = RECORDS
    bits: Literal[16, 32, 64] = 32


Block = SumBlock | MeanBlock
