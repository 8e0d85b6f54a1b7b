"""Which of an image's values is pore. It is stated or it follows from the convention; it is never guessed."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import DataError
from fedrock.rock.limits import MAX_LABELS
from fedrock.rock.scan import Scan

log = logging.getLogger(__name__)


def census(scan: Scan, slabs: Iterable[NDArray[Any]]) -> Counter[int]:
    """How many voxels have each value."""
    counts: Counter[int] = Counter()
    for slab in slabs:
        found = {value: np.count_nonzero(slab == value) for value in (slab.min(), slab.max())}
        if sum(found.values()) < slab.size:
            found = dict(zip(*np.unique(slab, return_counts=True), strict=True))
        if len(found.keys() | counts.keys()) > MAX_LABELS or not all(float(v).is_integer() for v in found):
            raise DataError(
                f"{scan.path} is a grey image, not a segmented one: it has over {MAX_LABELS} values, "
                "or values that are not whole numbers. Segment it into pore and solid first."
            )
        counts.update({int(value): int(count) for value, count in found.items()})
    return counts


def pore_labels(
    scan: Scan, counts: Counter[int], stated: tuple[int, ...] | None, own_folder: bool
) -> list[int]:
    """The values that are pore. `own_folder` says that the image is filed as the study filed its samples."""
    if scan.pore_label is not None and counts.keys() <= {0, 1}:
        if stated and stated != (scan.pore_label,):
            log.warning(
                "%s records that its pores are %d, so that label is used.", scan.path, scan.pore_label
            )
        return [scan.pore_label]
    if stated:
        if len(counts) == 1 or counts.keys() & set(stated):
            return list(stated)
        problem = f"has no voxel with the pore label {', '.join(map(str, stated))}"
    # Outside the study's folders, a rock that would be mostly pore is more likely labelled the other way.
    elif scan.byte_tiff and counts.keys() <= {0, 1} and (own_folder or counts[1] <= counts[0]):
        return [1]
    else:
        problem = "does not say which label is pore"
    choices = "".join(
        f"\n  --pore-label {label}{f' (colour #{label & 0xFFFFFF:06x})' if label >> 24 == 1 else ''}"
        f" gives porosity {count / counts.total():.4f}"
        for label, count in sorted(counts.items())
    )
    raise DataError(f"{scan.path} {problem}. State it, or set rock.pore_label in site.yaml:{choices}")


def gather(slabs: Iterable[NDArray[Any]], shape: tuple[int, ...], labels: list[int]) -> NDArray[np.bool_]:
    """Where consecutive slabs have one of the labels."""
    pore, start = np.zeros(shape, bool), 0
    for slab in slabs:
        for label in labels:
            pore[start : start + len(slab)] |= slab == label
        start += len(slab)
    return pore
