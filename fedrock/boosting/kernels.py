"""The loops over records, compiled. Each takes a range of records and lets go of the interpreter's lock.

Bins are bytes, stored by feature, so that one level of an oblivious tree takes a few vector instructions
for 32 records. Adding `missing_left` to a bin wraps the missing bin, 255, round to 0.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from fedrock.boosting.settings import MISSING, Bytes, Counts, Floats
from fedrock.boosting.spline import SLOTS, WEIGHT

BLOCK = 2080  # Records that stay in cache through all the trees; not a power of two, which would alias.

F = TypeVar("F", bound=Callable[..., object])
Splits = tuple[Bytes, Bytes, Bytes, int, bool]  # Feature, cut, missing_left, depth, oblivious.


def _compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True)(function))


@_compiled
def find_bins(
    start: int, stop: int, values: NDArray[np.float32], edges: NDArray[np.float32], bins: Bytes
) -> None:
    for record in range(start, stop):
        for feature in range(values.shape[1]):
            value, found = values[record, feature], np.uint64(0)
            for width in (128, 64, 32, 16, 8, 4, 2, 1):
                found += np.uint64(width * (edges[feature, found + np.uint64(width - 1)] <= value))
            bins[feature, record] = MISSING if np.isnan(value) else min(found, np.uint64(MISSING - 1))


@_compiled
def _descend(start: int, bins: Bytes, splits: Splits, tree: int, leaf: Bytes) -> None:
    feature, cut, missing_left, depth, oblivious = splits
    leaf[:] = 0
    for level in range(depth):
        first = (1 << level) - 1
        if oblivious:
            row, shift = bins[feature[tree, first], start:], missing_left[tree, first]
            limit = np.uint8(cut[tree, first] + shift)
            for at in range(len(leaf)):
                leaf[at] = np.uint8(leaf[at] + leaf[at] + np.uint8(np.uint8(row[at] + shift) > limit))
        else:
            for at in range(len(leaf)):
                node = first + leaf[at]
                shift = missing_left[tree, node]
                right = np.uint8(bins[feature[tree, node], start + at] + shift) > cut[tree, node] + shift
                leaf[at] = 2 * leaf[at] + right


@_compiled
def find_leaves(start: int, stop: int, bins: Bytes, splits: Splits, leaves: Bytes) -> None:
    for tree in range(len(leaves)):
        _descend(start, bins, splits, tree, leaves[tree, start:stop])


@_compiled
def add_margins(
    start: int, stop: int, bins: Bytes, curves: Floats, splits: Splits, value: Floats, margin: Floats
) -> None:
    scratch = np.empty(BLOCK, np.uint8)
    for first in range(start, stop, BLOCK):
        part = margin[first : min(first + BLOCK, stop)]
        leaf = scratch[: len(part)]
        for feature in range(len(bins)):
            _add(part, curves[feature], bins[feature, first:])
        for tree in range(len(value)):
            _descend(first, bins, splits, tree, leaf)
            _add(part, value[tree], leaf)


@_compiled
def _add(margin: Floats, table: Floats, index: Bytes) -> None:
    for at in range(len(margin)):
        margin[at] += table[index[at]]


@_compiled
def leaf_sums(start: int, stop: int, bins: Bytes, splits: Splits, residual: Counts, weight: Counts) -> Counts:
    count = len(splits[0])
    sums, leaves = np.zeros((count, 1 << splits[3], 2), np.int64), np.empty((count, BLOCK), np.uint8)
    for first in range(start, stop, BLOCK):
        size = min(BLOCK, stop - first)
        for tree in range(count):
            _descend(first, bins, splits, tree, leaves[tree, :size])
        # Trees innermost: neighbouring records share a leaf, and each sum would wait for the one before.
        for at in range(size):
            own_residual, own_weight = residual[first + at], weight[first + at]
            for tree in range(count):
                sums[tree, leaves[tree, at], 0] += own_residual
                sums[tree, leaves[tree, at], 1] += own_weight
    return sums


@_compiled
def level_sums(
    start: int,
    stop: int,
    bins: Bytes,
    coarse: Bytes,
    node: Bytes,
    nodes: int,
    residual: Counts,
    weight: Counts,
) -> Counts:
    sums = np.zeros((nodes, len(bins), coarse[0, MISSING] + 1, 2), np.int64)
    for record in range(start, stop):
        for feature in range(len(bins)):
            cell = sums[node[record], feature, coarse[feature, bins[feature, record]]]
            cell[0] += residual[record]
            cell[1] += weight[record]
    return sums


@_compiled
def normal_sums(start: int, stop: int, bins: Bytes, slot: Counts, second: Counts, residual: Counts) -> Counts:
    """The spline's Gram matrix, right in its upper triangle, with the gradient as one more row."""
    count = len(bins)
    sums = np.zeros((count * SLOTS + 1, count * SLOTS), np.int64)
    place, weight = np.empty(2 * count, np.uint64), np.empty(2 * count, np.int64)
    for record in range(start, stop):
        for feature in range(count):
            own = bins[feature, record]
            place[2 * feature] = feature * SLOTS + slot[feature, own]
            place[2 * feature + 1] = feature * SLOTS + slot[feature, own] + 1
            weight[2 * feature] = WEIGHT - second[feature, own]
            weight[2 * feature + 1] = second[feature, own]
        for one in range(2 * count):
            row, factor = sums[place[one]], weight[one]
            sums[-1, place[one]] += factor * residual[record]
            for other in range(np.uint64(one), np.uint64(2 * count)):
                row[place[other]] += factor * weight[other]
    return sums
