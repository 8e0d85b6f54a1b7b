"""What the header of each kind of bundle says, and whose signature makes it true."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Generic, Literal, Self, TypeVar

from pydantic import AwareDatetime, Field, ValidationError, model_validator

from fedrock.bundle import reader, writer
from fedrock.bundle.layout import canonical
from fedrock.crypto.keys import Hex256, Keys, PublicKeys
from fedrock.errors import DataError
from fedrock.federation.charter import Charter, SiteName
from fedrock.federation.cohort import Cohort
from fedrock.privacy.chain import Written
from fedrock.privacy.ledger import Count, Entry, Receipt
from fedrock.privacy.mechanism import Mechanism


class Message(Written):
    kind: ClassVar[str]
    sender: str

    @property
    def file_name(self) -> str:
        raise NotImplementedError

    def metadata(self) -> dict[str, str]:
        fields = self.as_json().items()
        return {"kind": self.kind, **{k: v if isinstance(v, str) else canonical(v) for k, v in fields}}

    def write(self, path: Path, streams: Sequence[writer.Stream], keys: Keys) -> str:
        """Write the signed bundle and return its hash."""
        return writer.write(path, self.metadata(), streams, keys.signing)


class Enrolment(Message):
    kind = "enrolment"
    sender: SiteName
    keys: PublicKeys

    @property
    def file_name(self) -> str:
        return f"{self.sender}.enrol{reader.SUFFIX}"


class InRound(Message):
    fingerprint: Hex256
    round: int = Field(ge=0, lt=10**6)

    @property
    def context(self) -> str:
        """What a wrapped key is bound to, so that it cannot be lifted into another bundle."""
        return f"fedrock 1 {self.kind} {self.fingerprint} {self.round} {self.sender}"


class Global(InRound):
    """Opens a round. Its payload is the state, sealed for the server and every site on the roster."""

    kind = "global"
    sender: Literal["server"]
    step: int = Field(ge=0)
    final: bool = False
    opened: AwareDatetime
    parent: Hex256 | None = None
    repeats: Hex256 | None = None  # The global bundle whose contributions may be masked again.
    cohort: tuple[SiteName, ...]
    receipts: dict[SiteName, Receipt] = Field(default_factory=dict)  # Each site's last merged bundle.
    entries: dict[SiteName, Entry] = Field(default_factory=dict)  # Each site's latest ledger entry.
    charter: Charter

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.fingerprint != self.charter.fingerprint:
            raise ValueError("the fingerprint is not that of the charter")
        if list(self.cohort) != sorted(set(self.cohort) & set(self.charter.roster)):
            raise ValueError("the cohort is not drawn from the roster")
        if self.step > self.charter.plan.rounds + 1 or self.final != (self.step > self.charter.plan.rounds):
            raise ValueError("the step is not one of the plan's")
        return self

    @property
    def file_name(self) -> str:
        return round_file(self.round, "global")

    @property
    def members(self) -> Cohort:
        counts = {site: entry.balance.counts for site, entry in self.entries.items()}
        return Cohort(
            self.step, self.cohort, {site: each for site, each in counts.items() if each is not None}
        )


class FromSite(InRound):
    sender: SiteName
    entries: tuple[Entry, ...] = Field(min_length=1)  # The last is the one that pays for this bundle.


class Answer(FromSite):
    """A site's contribution to a round."""

    kind = "contribution"
    answers: Hex256
    count: dict[str, Count]
    charge: tuple[Mechanism, ...]

    @property
    def file_name(self) -> str:
        return round_file(self.round, self.sender)


class Disclosure(FromSite):
    """Something that a site tells the server on purpose, outside the privacy budget."""

    kind = "disclosure"
    topic: str = Field(pattern=r"^[a-z][a-z-]{0,39}$")

    @property
    def file_name(self) -> str:
        return f"{self.topic}-{self.entries[-1].index:04d}.{self.sender}{reader.SUFFIX}"


M = TypeVar("M", bound=Message, covariant=True)
_KINDS: Mapping[str, type[Message]] = {each.kind: each for each in (Enrolment, Global, Answer, Disclosure)}


@dataclass(frozen=True)
class Signed(Generic[M]):
    """A whole bundle and what it says."""

    bundle: reader.Bundle
    message: M

    @property
    def name(self) -> str:
        return self.bundle.path.name

    @property
    def digest(self) -> str:
        return self.bundle.digest


T = TypeVar("T", bound=Message)


def round_file(number: int, sender: str) -> str:
    return f"round-{number:04d}.{sender}{reader.SUFFIX}"


def read(path: Path, kind: type[T]) -> Signed[T]:
    """Check a file against its own signature. `check_sender` then ties it to a charter."""
    bundle = reader.read(path)
    message = _parse(path, bundle, kind)
    if isinstance(message, Enrolment | Global):
        own = message.keys if isinstance(message, Enrolment) else message.charter.server
        if bundle.signer != own.signing:
            raise DataError(f"{path.name} is not signed by the key that it names. Do not use it.")
    if isinstance(message, Global):
        for site, entry in message.entries.items():
            _check_entry(path, entry, site, message.charter)
    return Signed(bundle, message)


def peek(path: Path, kind: type[T]) -> T:
    """What a file says, with its signature unchecked: for one that this workspace has already checked."""
    return _parse(path, reader.peek(path), kind)


def check_sender(signed: Signed[Message], charter: Charter, *, past: bool = False) -> None:
    """Raise `DataError` unless a party of this federation signed; with `past`, a replaced key counts too."""
    message = signed.message
    foreign = DataError(f"{signed.name} belongs to another federation: its fingerprint is not this one's.")
    if isinstance(message, Global):
        if not charter.is_kin(message.charter):
            raise foreign
    elif isinstance(message, FromSite):
        if message.fingerprint not in (charter.fingerprint, *charter.lineage):
            raise foreign
        member = charter.roster.get(message.sender)
        if not member or signed.bundle.signer not in member.signers[: None if past else 1]:
            raise DataError(
                f"{signed.name} is not signed by the key that the roster has for {message.sender}."
            )
        for entry in message.entries:
            _check_entry(signed.bundle.path, entry, message.sender, charter)


def _check_entry(path: Path, entry: Entry, site: str, charter: Charter) -> None:
    signers = charter.roster[site].signers if site in charter.roster else ()
    if (entry.site, entry.federation) != (site, charter.federation) or not (
        entry.signer in signers and entry.is_signed
    ):
        raise DataError(f"{path.name} holds a ledger entry that {site} did not sign. Do not use it.")


def _parse(path: Path, header: reader.Header, kind: type[T]) -> T:
    metadata = {key: value for key, value in header.metadata.items() if key not in ("format", "version")}
    try:
        fields = {k: json.loads(v) if v.startswith(("{", "[")) else v for k, v in metadata.items()}
        message = _KINDS[str(fields.pop("kind"))].model_validate(fields)
        if message.metadata() != metadata:
            raise ValueError
    except (ValueError, KeyError, RecursionError) as error:
        cause = "it is not as fedrock writes it"
        if isinstance(error, ValidationError):
            problem = error.errors()[0]
            cause = (
                f"{'.'.join(map(str, problem['loc']))[:80]} {problem['msg'].removeprefix('Value error, ')}"
            )
        raise DataError(f"{path.name} has a header that cannot be used: {cause.strip()}.") from None
    if not isinstance(message, kind):
        raise DataError(
            f"{path.name} is of the kind `{message.kind}`; the kind `{kind.kind}` is needed here."
        )
    return message
