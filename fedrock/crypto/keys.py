"""A party's keys: one to sign, one to agree on masks, and one to receive sealed files."""

from dataclasses import dataclass
from typing import Annotated

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import StringConstraints

from fedrock.settings import Settings

Hex256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]  # A public key or a SHA-256 hash.


class PublicKeys(Settings):
    signing: Hex256
    masking: Hex256
    sealing: Hex256


@dataclass(frozen=True, repr=False)
class Keys:
    signing: Ed25519PrivateKey
    masking: X25519PrivateKey
    sealing: X25519PrivateKey

    @classmethod
    def generate(cls) -> "Keys":
        return cls(Ed25519PrivateKey.generate(), X25519PrivateKey.generate(), X25519PrivateKey.generate())

    @classmethod
    def from_secrets(cls, secrets: dict[str, str]) -> "Keys":
        return cls(
            Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secrets["signing"])),
            X25519PrivateKey.from_private_bytes(bytes.fromhex(secrets["masking"])),
            X25519PrivateKey.from_private_bytes(bytes.fromhex(secrets["sealing"])),
        )

    def secrets(self) -> dict[str, str]:
        return {name: key.private_bytes_raw().hex() for name, key in vars(self).items()}

    @property
    def public(self) -> PublicKeys:
        return PublicKeys(
            **{name: key.public_key().public_bytes_raw().hex() for name, key in vars(self).items()}
        )


def is_signed(message: bytes, signature: bytes, signer: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer)).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def x25519(public: str) -> X25519PublicKey:
    return X25519PublicKey.from_public_bytes(bytes.fromhex(public))
