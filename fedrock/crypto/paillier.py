"""Packed Paillier on `phe`'s keys: many ring values in each ciphertext, and a fast randomiser.

The randomiser is that of Damgård, Jurik and Nielsen (2010): h^a mod n², with h = (-x²)^n for a random x and
a random exponent `a` of half the key's length. As h is fixed for a whole vector, its powers are tabulated.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np
from phe import PaillierPrivateKey, PaillierPublicKey
from phe.util import getprimeover

from fedrock.crypto.fixedpoint import Ring, ring_type
from fedrock.crypto.masks import keystream
from fedrock.machine import spread

BATCH = 32  # Ciphertexts that one process handles at a time.
_MAX_TABLE = 1 << 15  # Entries; 25 MB with a 3072-bit key.


def generate(bits: int) -> Any:
    """A private key whose primes suit the randomiser: both 3 mod 4, with gcd(p-1, q-1) = 2."""
    primes: list[int] = []
    while True:
        if (q := getprimeover(bits // 2)) % 4 == 3:
            for p in primes:
                if (p * q).bit_length() == bits and math.gcd(p - 1, q - 1) == 2:
                    return private_key(p, q)
            primes.append(q)


def private_key(p: int, q: int) -> Any:
    return PaillierPrivateKey(PaillierPublicKey(p * q), p, q)


@dataclass(frozen=True)
class Packing:
    """How a vector of `size` values of a ring of `bits` lies in ciphertexts that `sites` sites add up."""

    modulus: int
    bits: int
    sites: int
    size: int

    @property
    def slot_bits(self) -> int:
        return self.bits + (self.sites - 1).bit_length()

    @property
    def slots(self) -> int:
        return (self.modulus.bit_length() - 1) // self.slot_bits

    @property
    def count(self) -> int:
        return -(-self.size // self.slots)

    @property
    def width(self) -> int:
        """The bytes of one ciphertext."""
        return -(-self.modulus.bit_length() // 4)


def encrypt(packing: Packing, chunks: Iterable[Ring], seed: bytes, context: str) -> Iterator[bytes]:
    """Big-endian ciphertexts, made on all cores. The same secret `seed` gives the same bytes."""
    n = gmpy2.mpz(packing.modulus)
    square, randomness = n * n, keystream(seed, context)
    x = gmpy2.mpz.from_bytes(randomness.update(bytes(packing.width))) % n
    powers = FixedBase(gmpy2.powmod(-x * x % n, n, square), square, packing.width // 4, packing.count)

    def work(batch: tuple[Ring, bytes]) -> bytes:
        values, exponents = batch[0].tolist(), batch[1]
        packed = [
            gmpy2.pack(values[start : start + packing.slots], packing.slot_bits)
            for start in range(0, len(values), packing.slots)
        ]
        return b"".join(
            ((1 + plain * n) * randomiser % square).to_bytes(packing.width)
            for plain, randomiser in zip(packed, powers.of(exponents), strict=True)
        )

    batches = (
        (values, randomness.update(bytes(-(-len(values) // packing.slots) * powers.exponent_bytes)))
        for values in _batches(chunks, BATCH * packing.slots)
    )
    return spread(work, batches, -(-packing.count // BATCH))


def decrypt_sum(packing: Packing, key: Any, batches: Iterable[Sequence[bytes]]) -> Iterator[Ring]:
    """Multiply the sites' ciphertexts, which come BATCH at a time, and decrypt only the products."""
    square, ring = gmpy2.mpz(key.public_key.nsquare), (1 << packing.bits) - 1

    def work(batch: Sequence[bytes]) -> Ring:
        values = []
        for start in range(0, len(batch[0]), packing.width):
            factors = (gmpy2.mpz.from_bytes(site[start : start + packing.width]) for site in batch)
            product = functools.reduce(lambda left, right: left * right % square, factors)
            slots = gmpy2.unpack(gmpy2.mpz(key.raw_decrypt(int(product))), packing.slot_bits)
            values += [int(slot & ring) for slot in (slots + [0] * packing.slots)[: packing.slots]]
        return np.array(values, ring_type(packing.bits))

    return spread(work, batches, -(-packing.count // BATCH))


class FixedBase:
    """Powers of one base by Lim and Lee's comb, with tables sized for `count` little-endian exponents."""

    def __init__(self, base: Any, modulus: Any, exponent_bytes: int, count: int) -> None:
        self.modulus, self.exponent_bytes = modulus, exponent_bytes
        self.shape = teeth, tables, passes = _cheapest_comb(8 * exponent_bytes, count)
        self.tables = [[gmpy2.mpz(1)] for _ in range(tables)]
        for _, table in itertools.product(range(teeth), self.tables):
            table.extend([entry * base % modulus for entry in table])
            base = gmpy2.powmod(base, 1 << passes, modulus)

    def of(self, exponents: bytes) -> Iterator[Any]:
        rows = np.frombuffer(exponents, np.uint8).reshape(-1, self.exponent_bytes)
        bits = np.unpackbits(rows, 1, math.prod(self.shape), "little").reshape(-1, *self.shape)
        digits = np.einsum("nijk,i->nkj", bits, 1 << np.arange(self.shape[0]))
        modulus, tables = self.modulus, self.tables
        for passes in digits[:, ::-1].tolist():
            power = gmpy2.mpz(1)
            for entries in passes:
                power = power * power % modulus
                for table, entry in zip(tables, entries, strict=True):
                    power = power * table[entry] % modulus
            yield power


def _cheapest_comb(bits: int, count: int) -> tuple[int, int, int]:
    shapes = [
        (teeth, tables, -(-bits // (teeth * tables)))
        for teeth, tables in itertools.product(range(1, 16), range(1, 17))
        if tables << teeth <= _MAX_TABLE
    ]
    return min(shapes, key=lambda shape: (shape[1] << shape[0]) + count * shape[2] * (shape[1] + 1))


def _batches(chunks: Iterable[Ring], length: int) -> Iterator[Ring]:
    rest: Ring | None = None
    for chunk in chunks:
        rest = chunk if rest is None else np.concatenate([rest, chunk])
        while len(rest) >= length:
            yield rest[:length]
            rest = rest[length:]
    if rest is not None and len(rest):
        yield rest
