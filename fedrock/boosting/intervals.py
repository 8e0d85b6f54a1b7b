"""Quantiles of errors from a summed histogram: they set the residuals' clip, and conformal intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fedrock.boosting.settings import Counts, Floats
from fedrock.federation.blocks import RECORDS, SumBlock
from fedrock.federation.task import Total

BINS = 32
SMALLEST = 2.0**-10  # The end of the first bin, as a share of the label's range.
MIN_RECORDS = 20


@dataclass(frozen=True)
class ErrorHistogram:
    """Absolute errors in geometric bins up to `span`, the width of the label's range."""

    name: str
    span: float
    part: str = RECORDS

    @property
    def edges(self) -> Floats:
        return np.append(0, self.span * np.geomspace(SMALLEST, 1, BINS))

    def block(self, spend: str, share: float = 1.0) -> SumBlock:
        return SumBlock(self.name, (BINS,), spend, share=share, part=self.part)

    def count(self, errors: ArrayLike) -> Counts:
        """A site's exact histogram. A NaN, as from a record without a label, is not counted."""
        sizes = np.abs(np.asarray(errors, np.float64)).ravel()
        counts, _ = np.histogram(np.minimum(sizes[~np.isnan(sizes)], self.span), self.edges)
        return counts.astype(np.int64)

    def denoise(self, total: Total) -> Floats:
        """The number of errors up to each edge; all zero if there are too few to tell from the noise."""
        counts, sigma = total.values[self.name].astype(np.float64), total.sigma.get(self.name, 0.0)
        clear = np.flatnonzero(counts > 3 * sigma)
        if not len(clear) or counts.sum() < MIN_RECORDS + 5 * sigma * BINS**0.5:
            return np.zeros(BINS + 1)
        # Far from the clear bins there is only noise, and a quantile near 1 would end up in it.
        counts[clear[-1] + 3 :] = 0
        rising = np.maximum.accumulate(np.append(0, np.cumsum(counts)))
        return np.asarray(np.minimum(rising, counts.sum()))

    def quantile(self, cumulative: Floats, level: float) -> float:
        """The conformal quantile of what `denoise` gave: an interval's half-width. NaN if it gave nothing."""
        records = cumulative[-1]
        if records <= 0:
            return np.nan
        rank = min(level * (records + 1), records)
        end = int(np.searchsorted(cumulative, rank))
        return float(np.interp(rank, cumulative[end - 1 : end + 1], self.edges[end - 1 : end + 1]))
