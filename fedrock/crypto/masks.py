"""Pairwise masks: each pair of sites derives one random vector, which one adds and the other subtracts."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrock.crypto.fixedpoint import Ring
from fedrock.crypto.keys import x25519


def keystream(secret: bytes, context: str) -> CipherContext:
    """AES-256-CTR under a key that HKDF binds to `context`. Feed it zeros to draw from it."""
    key = HKDF(SHA256(), 32, salt=None, info=context.encode()).derive(secret)
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()


def masked(
    chunks: Iterable[Ring], site: str, key: X25519PrivateKey, peers: Mapping[str, str], context: str
) -> Iterator[Ring]:
    """Mask a vector in place, against each of the `peers` and their public keys."""
    streams = [
        (np.add if site < peer else np.subtract, keystream(key.exchange(x25519(public)), context))
        for peer, public in peers.items()
    ]
    zeros, drawn = b"", bytearray()
    for chunk in chunks:
        if len(zeros) != chunk.nbytes:
            zeros, drawn = bytes(chunk.nbytes), bytearray(chunk.nbytes + 15)
        mask = np.frombuffer(drawn, chunk.dtype, len(chunk))
        for apply, stream in streams:
            stream.update_into(zeros, drawn)
            apply(chunk, mask, out=chunk)
        yield chunk
