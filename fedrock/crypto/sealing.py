"""Streaming public-key encryption: HPKE (RFC 9180) wraps a key, and AES-GCM carries the chunks."""

from collections.abc import Iterable, Iterator

from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedrock.crypto.keys import x25519

Bytes = bytes | bytearray | memoryview

CHUNK_BYTES = 256 * 1024  # Small enough that encoding, masking and encrypting all happen in the cache.
SEALED_CHUNK_BYTES = CHUNK_BYTES + 16
WRAPPED_BYTES = 80

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


def wrap(key: bytes, recipient: str, context: str) -> bytes:
    return _SUITE.encrypt(key, x25519(recipient), context.encode())


def unwrap(wrapped: bytes, private: X25519PrivateKey, context: str) -> bytes:
    """Raises `InvalidTag` if the key was wrapped for another recipient or context."""
    return _SUITE.decrypt(wrapped, private, context.encode())


def sealed_size(size: int) -> int:
    return size + -(-size // CHUNK_BYTES) * (SEALED_CHUNK_BYTES - CHUNK_BYTES)


def seal(key: bytes, stream: int, pieces: Iterable[Bytes]) -> Iterator[bytes]:
    """Encrypt bytes that come in pieces of any size. Each `stream` number is used once with a key."""
    cipher = AESGCM(key)
    for index, chunk in enumerate(_chunks(pieces)):
        yield cipher.encrypt(_nonce(stream, index), chunk, None)


def unseal(key: bytes, stream: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Decrypt chunks of SEALED_CHUNK_BYTES; raises `InvalidTag` on a wrong one."""
    cipher = AESGCM(key)
    for index, chunk in enumerate(chunks):
        yield cipher.decrypt(_nonce(stream, index), chunk, None)


def _nonce(stream: int, index: int) -> bytes:
    return stream.to_bytes(4) + index.to_bytes(8)


def _chunks(pieces: Iterable[Bytes]) -> Iterator[Bytes]:
    pending = bytearray()
    for piece in pieces:
        rest = memoryview(piece).cast("B")
        while rest:
            taken, rest = rest[: CHUNK_BYTES - len(pending)], rest[CHUNK_BYTES - len(pending) :]
            if len(taken) == CHUNK_BYTES:
                yield taken
                continue
            pending += taken
            if len(pending) == CHUNK_BYTES:
                yield pending
                pending = bytearray()
    if pending:
        yield pending
