"""Secret randomness: the operating system's entropy, stretched by AES-CTR. It cannot be seeded."""

import os
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

_CHUNK = 1 << 16


def uniform(size: int) -> NDArray[np.float64]:
    """Independent draws from the open interval (0, 1), with 52 random bits each."""
    stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    words = np.frombuffer(stream.update(bytes(8 * size)), np.uint64)
    return ((words >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def gaussian(size: int, sigma: float, dtype: type[np.floating[Any]] = np.float64) -> NDArray[Any]:
    """Independent draws from N(0, sigma²), by the Box-Muller transform."""
    noise = np.empty(size, dtype)
    for start in range(0, size, _CHUNK):
        part = noise[start : start + _CHUNK]
        first, second = uniform(len(part) + len(part) % 2).reshape(2, -1)
        radius = (sigma * np.sqrt(-2 * np.log(first))).astype(dtype)
        angle = (2 * np.pi * second).astype(dtype)
        part[:] = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[: len(part)]
    return noise


def poisson_sample(size: int, rate: float) -> NDArray[np.int64]:
    """The indices below `size` that independent coin flips with probability `rate` select."""
    if rate == 1:
        return np.arange(size)
    # The gaps between selected indices are geometric, so the work follows the batch, not the data.
    indices = np.array([-1])
    while indices[-1] < size:
        gaps = np.log(uniform(int(1.2 * size * rate) + 16)) / np.log1p(-rate)
        indices = np.append(indices, indices[-1] + np.cumsum(np.minimum(gaps, size).astype(np.int64) + 1))
    return indices[1 : np.searchsorted(indices, size)]
