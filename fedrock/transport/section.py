"""The `transport:` section of a workspace's settings. It is local, and never part of the charter."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from fedrock.errors import UsageError
from fedrock.settings import Settings, read_text
from fedrock.transport import address
from fedrock.transport.address import FOLDER, Address

_FILES = ("identity", "password_file", "ca", "known_hosts", "ssh_config")
_MANNERS = {"timeout", "retries"}  # All else belongs to one account, and must not be offered to another.
_SSH_FINGERPRINT = re.compile(r"(?:.*\bSHA256:)?([A-Za-z0-9+/]{43})=?(?: .*)?", re.IGNORECASE)
_TLS_FINGERPRINT = re.compile(r"(?:sha-?256(?: fingerprint)?[:=] ?)?((?:[0-9a-f]{2}[: ]?){32})")


def _checked(url: str) -> str:
    address.parse(url)
    return url


Url = Annotated[str, AfterValidator(_checked)]


class DropSettings(Settings):
    """One drop: a folder, here or on a server, in which bundles are left and found."""

    url: Url | None = None
    pull_url: Url | None = None  # Where to fetch from, if `url` takes uploads only.
    identity: Path | None = None
    password_file: Path | None = None
    password_env: str | None = Field(default=None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    fingerprint: str | None = None
    ca: Path | None = None
    known_hosts: Path | None = None
    ssh_config: Path | None = None
    tls: Annotated[Literal["explicit", "implicit"], BeforeValidator(lambda s: str(s).lower())] | None = None
    max_tls: Annotated[Literal["1.2", "1.3"], BeforeValidator(str)] = "1.3"
    timeout: float = Field(default=60, gt=0, le=3600)
    retries: int = Field(default=3, ge=0, le=10)

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("fingerprint")
    @classmethod
    def _fingerprint(cls, value: str | None) -> str | None:
        if value is None:
            return None
        if found := _TLS_FINGERPRINT.fullmatch(value.strip().lower()):
            return re.sub("[: ]", "", found[1])
        if found := _SSH_FINGERPRINT.fullmatch(value.strip()):
            return f"SHA256:{found[1]}"
        raise ValueError("write the SHA-256 fingerprint as ssh-keygen -l or openssl x509 prints it")

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.password_file and self.password_env:
            raise ValueError("set password_file or password_env, not both")
        if sum(map(bool, (self.fingerprint, self.ca, self.known_hosts))) > 1:
            raise ValueError("set only one of fingerprint, ca and known_hosts")
        return self

    @property
    def address(self) -> Address:
        assert self.url is not None
        return address.parse(self.url)

    def files(self) -> dict[str, Path]:
        return {name: path for name in _FILES if (path := getattr(self, name))}

    def password(self) -> str | None:
        """The account's password, or the passphrase of `identity`."""
        if self.password_file:
            return read_text(self.password_file).rstrip("\r\n")
        if self.password_env and not os.environ.get(self.password_env):
            # The setting is not repeated: someone may have typed the password itself there.
            raise UsageError(
                "The variable that password_env names is not set. Cron does not read your shell's "
                "profile: use password_file there."
            )
        return os.environ[self.password_env] if self.password_env else None

    def beside(self, other: "DropSettings") -> "DropSettings":
        """`other`, with what it leaves out taken from here. Secrets and pins stay with their account."""
        same = not (self.url and other.url) or self.address.account == other.address.account
        given = other.model_dump(exclude_unset=True, exclude_none=True)
        kept = set(DropSettings.model_fields) - {"url", "pull_url"} if same else set(_MANNERS)
        for alternatives in ({"password_file", "password_env"}, {"fingerprint", "ca", "known_hosts"}):
            if alternatives & given.keys():
                kept -= alternatives
        return DropSettings(**{**self.model_dump(include=kept), **given})

    def anchored(self, root: Path) -> Self:
        """The same, with relative paths taken from `root`."""
        changes: dict[str, Any] = {
            name: root.absolute() / path.expanduser() for name, path in self.files().items()
        }
        if self.url and self.address.scheme == FOLDER:
            changes["url"] = str(root.absolute() / Path(self.address.path).expanduser())
        return self.model_copy(update=changes)


class TransportSection(DropSettings):
    """A workspace's drop. A server may have one for each site as well, or instead."""

    sites: dict[str, DropSettings] = Field(default_factory=dict)

    @field_validator("sites")
    @classmethod
    def _each_has_a_url(cls, sites: dict[str, DropSettings]) -> dict[str, DropSettings]:
        for name, drop in sites.items():
            if not drop.url:
                raise ValueError(f"the drop of {name} has no url")
        return sites

    def overridden(self, typed: DropSettings) -> "TransportSection":
        """The section with options from the command line. A URL there replaces every drop."""
        merged = self.beside(typed.anchored(Path.cwd())).model_dump()
        if typed.url:
            return TransportSection(**merged)
        places = {"url": self.url, "pull_url": typed.pull_url or self.pull_url}
        return TransportSection(**merged | places, sites=self.sites)

    def drops(self, root: Path, *, pulling: bool = False) -> list[DropSettings]:
        """The distinct drops to push to or pull from."""
        found: dict[str | None, DropSettings] = {}
        for drop in (self, *map(self.beside, self.sites.values())):
            if pulling and drop.pull_url:
                drop = drop.beside(DropSettings(url=drop.pull_url))
            drop = drop.anchored(root)
            if drop.url:
                found.setdefault(drop.url, drop)
        return list(found.values())
