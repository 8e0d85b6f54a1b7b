"""MS-Net's layers, fast on a processor. Volumes are (batch, z, y, x, channel) throughout.

`Conv3d` is slow for one narrow volume, for two reasons. Few channels leave most vector lanes empty, so
neighbours along x are folded into channels, which in this layout moves no data. And torch sends a single
small volume to a slow general routine, so such a volume is cut into a batch of two.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

LANES = 16  # Float32 values in the widest vector registers.
SMALL_VOLUME = 20_480  # Batch × channels × z × y up to which torch does not use oneDNN for a single volume.
EPSILON = 1e-5  # As in `InstanceNorm3d`.


def convolve(volumes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 3×3×3 convolution with zero padding; `weight` and `bias` are as in `Conv3d`."""
    batch, depth, height, width, _ = volumes.shape
    fold = _fold(width, len(weight))
    folded = volumes.reshape(batch, depth, height, width // fold, -1)
    padding = (1, 1, 1)
    if batch == 1 and depth % 2 == 0 and folded.shape[-1] * depth * height <= SMALL_VOLUME:
        padded = functional.pad(folded, (0, 0, 0, 0, 0, 0, 1, 1))
        folded, padding = torch.cat([padded[:, : depth // 2 + 2], padded[:, depth // 2 :]]), (0, 1, 1)
    result = functional.conv3d(folded.movedim(-1, 1), _banded(weight, fold), bias.repeat(fold), 1, padding)
    return result.movedim(1, -1).reshape(batch, depth, height, width, -1)


def normalise(volumes: Tensor) -> Tensor:
    """Instance normalisation without learnt scale or shift."""
    batch, *_, width, channels = volumes.shape
    rows = volumes.reshape(batch, -1, width, channels)
    normalised: Tensor = _Normalise.apply(rows)  # type: ignore[no-untyped-call]
    return normalised.view(volumes.shape)


def _fold(width: int, channels: int) -> int:
    return math.gcd(width, 1 << max(0, (LANES // channels).bit_length() - 1))


def _banded(weight: Tensor, fold: int) -> Tensor:
    """The kernel that does on groups of `fold` voxels what `weight` does on single ones."""
    if fold == 1:
        return weight
    place = torch.arange(fold, device=weight.device)
    taps = torch.arange(-1, 2, device=weight.device)
    offsets = place[None, :, None] + fold * taps - place[:, None, None]
    picks = (offsets[..., None] == taps).to(weight.dtype)
    banded = torch.einsum("oizyt,pqgt->poqizyg", weight, picks)
    return banded.reshape(fold * len(weight), -1, 3, 3, 3)


def _mean(rows: Tensor) -> Tensor:
    """Each channel's mean, repeated along x so that every operation runs over long contiguous rows."""
    return rows.mean(1, keepdim=True).mean(2, keepdim=True).repeat(1, 1, rows.shape[2], 1)


class _Normalise(torch.autograd.Function):
    """Keeps only its output for the backward pass, where autograd would keep three volumes."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        centred = rows - _mean(rows)
        scale = torch.rsqrt(_mean(centred * centred) + EPSILON)
        context.save_for_backward(centred.mul_(scale), scale)
        return centred

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        normalised, scale = context.saved_tensors
        work: Tensor = gradient * normalised
        torch.addcmul(gradient, normalised, _mean(work), value=-1, out=work)
        return work.sub_(_mean(gradient)).mul_(scale)
