"""The charter: the plan, the roster and the server's keys. Its hash is the fingerprint."""

import functools
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedrock.bundle.signature import ssh_public_key
from fedrock.crypto.keys import Hex256, PublicKeys
from fedrock.errors import UsageError
from fedrock.federation.plan import MAX_SITES, Plan
from fedrock.privacy.chain import Written
from fedrock.settings import Settings, validate

SERVER = "server"
_RESERVED = (SERVER, "global", "enrol")


def _site_name(name: str) -> str:
    # A name goes into file names, allowed_signers, and the commands that `status` suggests.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name) or name.lower() in _RESERVED:
        raise ValueError(
            f"a site's name is up to 40 of A-Z, a-z, 0-9, - and _, and is none of {', '.join(_RESERVED)}"
        )
    return name


SiteName = Annotated[str, AfterValidator(_site_name)]


class Member(Settings):
    keys: PublicKeys
    former: tuple[Hex256, ...] = ()  # Signing keys that it has replaced; they vouch only for its past.

    @property
    def signers(self) -> tuple[str, ...]:
        return (self.keys.signing, *self.former)


class Charter(Written):
    version: Literal[1]
    terms: dict[
        str, Any
    ]  # The plan with every default written out, so that no release can read it otherwise.
    server: PublicKeys
    paillier: str | None = Field(default=None, pattern=r"^[0-9a-f]{512,1024}$")  # The modulus.
    roster: dict[SiteName, Member] = Field(min_length=2, max_length=MAX_SITES)
    lineage: tuple[Hex256, ...] = ()  # The fingerprints of the charters that this one amends, oldest first.
    started: int = 0  # The round in which training began from its first state.

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        parties = [self.server, *(member.keys for member in self.roster.values())]
        if len({key for keys in parties for key in keys.model_dump().values()}) < 3 * len(parties):
            raise ValueError("two parties share a key")
        if len({name.lower() for name in self.roster}) < len(self.roster):
            raise ValueError("two sites' names differ only in case")
        plan = Plan.model_validate(self.terms)
        if plan.encryption == "paillier" and int(self.paillier or "0", 16).bit_length() != plan.key_bits:
            raise ValueError("the Paillier key is not of the plan's length")
        return self

    @functools.cached_property
    def plan(self) -> Plan:
        return validate(Plan, self.terms, "the charter")

    @property
    def fingerprint(self) -> str:
        return self.digest

    @property
    def federation(self) -> str:
        """What stays the same across amendments: the first fingerprint."""
        return (*self.lineage, self.fingerprint)[0]

    @property
    def sites(self) -> tuple[str, ...]:
        return tuple(sorted(self.roster))

    def is_kin(self, other: "Charter") -> bool:
        return (other.federation, other.server) == (self.federation, self.server)

    def site_named(self, name: str) -> str:
        """The roster's spelling of a name that someone typed."""
        for site in self.roster:
            if site.lower() == name.lower():
                return site
        raise UsageError(f"There is no site `{name}` on the roster: {', '.join(self.sites)}.")

    def allowed_signers(self) -> str:
        """The file with which stock `ssh-keygen` verifies this federation's bundles."""
        signers = {SERVER: self.server, **{site: self.roster[site].keys for site in self.sites}}
        return "".join(f"{name} {ssh_public_key(keys.signing)}\n" for name, keys in signers.items())


def parse_fingerprint(typed: str) -> str:
    """A fingerprint as it was read out or pasted, in any case and grouping."""
    fingerprint = re.sub(r"^sha256|[\s:-]", "", typed.strip().lower())
    if not re.fullmatch(r"[0-9a-f]{64}", fingerprint):
        raise UsageError(
            "A fingerprint is 64 characters of 0-9 and a-f, as `fedrock server start` prints it."
        )
    return fingerprint
