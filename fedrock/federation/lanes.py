"""Blocks laid end to end as ring vectors. A lane holds the blocks of one part and one ring width."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.crypto.fixedpoint import FixedPoint, Ring, ring_type
from fedrock.crypto.sealing import CHUNK_BYTES
from fedrock.errors import DataError
from fedrock.federation.blocks import Block, SumBlock
from fedrock.federation.cohort import Cohort
from fedrock.federation.task import Arrays

CHECK_BITS = 128  # Zeros that end each lane, and are zeros in the sum only if the masks cancelled.


@dataclass(frozen=True)
class Lane:
    part: str
    bits: int
    senders: tuple[str, ...]
    blocks: tuple[tuple[Block, FixedPoint], ...]

    @property
    def name(self) -> str:
        return f"{self.part}.{self.bits}"

    @property
    def size(self) -> int:
        return sum(math.prod(block.shape) for block, _ in self.blocks) + CHECK_BITS // self.bits

    @property
    def bytes(self) -> int:
        return self.size * self.bits // 8

    def zeros(self) -> Ring:
        return np.zeros(self.size, ring_type(self.bits))

    def encode(self, values: Arrays, weight: float) -> Iterator[Ring]:
        """The site's vector in chunks of CHUNK_BYTES. A block that it does not hold is zeros."""
        length = CHUNK_BYTES * 8 // self.bits
        chunk, filled = np.empty(length, ring_type(self.bits)), 0
        for code, flat in self._pieces(values):
            while len(flat):
                piece, flat = flat[: length - filled], flat[length - filled :]
                code.encode(piece, weight, chunk[filled : filled + len(piece)])
                filled += len(piece)
                if filled == length:
                    yield chunk
                    chunk, filled = np.empty_like(chunk), 0
        if filled:
            yield chunk[:filled]

    def _pieces(self, values: Arrays) -> Iterator[tuple[FixedPoint, NDArray[Any]]]:
        for block, code in self.blocks:
            yield code, np.ravel(values[block.name] if block.name in values else np.zeros(block.shape))
        yield FixedPoint(self.bits, None), np.zeros(CHECK_BITS // self.bits)

    def decode(self, ring: Ring) -> dict[str, NDArray[Any]]:
        """The blocks of the cohort's sum, which take over the memory of `ring`."""
        if ring[-CHECK_BITS // self.bits :].any():
            raise DataError(
                "The sites' masks did not cancel, so the sum is meaningless and was not used. "
                "Check that every site runs the same release of fedrock, then run `fedrock server reopen`."
            )
        values, start = {}, 0
        for block, code in self.blocks:
            stop = start + math.prod(block.shape)
            values[block.name], start = code.decode(ring[start:stop]).reshape(block.shape), stop
        return values


def lay_out(blocks: Sequence[Block], cohort: Cohort) -> list[Lane]:
    """The lanes of a round. Every party derives the same ones from the global bundle."""
    grouped: dict[tuple[str, int], list[tuple[Block, FixedPoint]]] = {}
    for block in sorted(blocks, key=lambda block: block.name):
        if sites := len(cohort.senders(block.part)):
            choose = FixedPoint.for_sum if isinstance(block, SumBlock) else FixedPoint.for_mean
            code = choose(block.bound, block.bits, sites)
            grouped.setdefault((block.part, code.bits), []).append((block, code))
    return [
        Lane(part, bits, cohort.senders(part), tuple(grouped[part, bits])) for part, bits in sorted(grouped)
    ]
