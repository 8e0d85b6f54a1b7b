"""What a plan agrees about its samples: the gates that they must pass, and the flow through them."""

from typing import Literal

from pydantic import Field

from fedrock.settings import Settings


class Gates(Settings):
    min_porosity: float = Field(default=0.10, ge=0, le=1)
    percolates: bool = True
    max_crossover_saturation: float | None = Field(default=None, gt=0, le=1)
    inlet: bool = True  # Whether that saturation is drained from the first slice, or as in LBPM.

    def failures(self, porosity: float, percolates: bool, crossover_saturation: float | None) -> list[str]:
        """Why a sample fails, in words; empty if it passes."""
        reasons = []
        if porosity < self.min_porosity:
            reasons.append(f"porosity {porosity:.4g} is below {self.min_porosity:g}")
        if self.percolates and not percolates:
            reasons.append("does not percolate")
        limit = self.max_crossover_saturation
        if limit is not None and crossover_saturation is not None and crossover_saturation >= limit:
            reasons.append(f"crossover saturation {crossover_saturation:.3g} is not below {limit:g}")
        return reasons


STUDY_GATES = Gates(max_crossover_saturation=0.40)


class Conditions(Settings):
    """Flow is driven by fixed pressures on the two faces across `axis`."""

    axis: Literal[0, 1, 2] = 0
    sides: Literal["wall", "periodic"] = "wall"
    remove_isolated: bool = True  # Whether pores that do not join both of those faces count as solid.
