"""Ed25519 signatures in OpenSSH's SSHSIG format, so that stock `ssh-keygen` verifies a bundle."""

import base64
import textwrap

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedrock.crypto.keys import is_signed

SIGNATURE_BYTES = 512
NAMESPACE = "fedrock"

_ALGORITHM = b"ssh-ed25519"
_KEY_AT = slice(33, 65)  # Every field before the key has a fixed length.


def sign(digest: bytes, key: Ed25519PrivateKey) -> bytes:
    """The armoured signature of the bytes that have this SHA-256 `digest`, padded with newlines."""
    return _armour(key.public_key().public_bytes_raw(), key.sign(_signed_data(digest)))


def signer_of(digest: bytes, armoured: bytes) -> str | None:
    """The public key that signed `digest`, or None. The armour is unsigned, so it must be exactly ours."""
    try:
        blob = base64.b64decode(b"".join(armoured.split(b"-----")[2:3]))
    except ValueError:
        return None
    public, signature = blob[_KEY_AT], blob[-64:]
    if _armour(public, signature) == armoured and is_signed(_signed_data(digest), signature, public.hex()):
        return public.hex()
    return None


def ssh_public_key(signer: str) -> str:
    """A signing key as OpenSSH writes it."""
    return f"{_ALGORITHM.decode()} {base64.b64encode(_strings(_ALGORITHM, bytes.fromhex(signer))).decode()}"


def _signed_data(digest: bytes) -> bytes:
    return b"SSHSIG" + _strings(NAMESPACE.encode(), b"", b"sha256", digest)


def _armour(public: bytes, signature: bytes) -> bytes:
    fields = _strings(_ALGORITHM, public), NAMESPACE.encode(), b"", b"sha256", _strings(_ALGORITHM, signature)
    body = base64.b64encode(b"SSHSIG" + (1).to_bytes(4) + _strings(*fields)).decode()
    text = f"-----BEGIN SSH SIGNATURE-----\n{textwrap.fill(body, 70)}\n-----END SSH SIGNATURE-----"
    return text.encode().ljust(SIGNATURE_BYTES, b"\n")


def _strings(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)
