"""Sealed content in a bundle: the tensor `keys` holds one wrapped key for each recipient, in order."""

from collections.abc import Iterable, Iterator, Sequence

from cryptography.exceptions import InvalidTag

from fedrock.bundle.reader import Bundle
from fedrock.bundle.writer import Stream
from fedrock.crypto import sealing
from fedrock.crypto.keys import Keys
from fedrock.errors import DataError

KEYS = "keys"


def wrapped(key: bytes, recipients: Sequence[str], context: str) -> Stream:
    keys = b"".join(sealing.wrap(key, recipient, context) for recipient in recipients)
    return Stream(KEYS, len(keys), [keys])


def sealed(name: str, size: int, pieces: Iterable[sealing.Bytes], key: bytes, number: int = 1) -> Stream:
    """The bundle's tensor with this `number`, counted from 0, holding `size` bytes."""
    return Stream(name, sealing.sealed_size(size), sealing.seal(key, number, pieces))


def unsealed(bundle: Bundle, name: str, keys: Keys, context: str, recipient: int = 0) -> Iterator[bytes]:
    try:
        start = recipient * sealing.WRAPPED_BYTES
        key = sealing.unwrap(bundle.read(KEYS, start, start + sealing.WRAPPED_BYTES), keys.sealing, context)
        number = list(bundle.spans).index(name)
        yield from sealing.unseal(key, number, bundle.chunks(name, sealing.SEALED_CHUNK_BYTES))
    except (InvalidTag, KeyError, ValueError):
        raise DataError(f"{bundle.path.name} cannot be decrypted with this workspace's keys.") from None
