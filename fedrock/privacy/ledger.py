"""The entries of a site's ledger, which decides, and of the server's, which keeps copies of them."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from fedrock.crypto.keys import Hex256
from fedrock.privacy.chain import Link
from fedrock.privacy.mechanism import Gaussian, Mechanism, tally
from fedrock.settings import Settings

Count = Annotated[int, Field(ge=1, lt=2**53)]


class Balance(Settings):
    """A site's running totals in one federation. Each entry has them, so the newest alone restores them."""

    unit: str  # The record that the guarantee protects.
    delta: float = Field(gt=0, lt=1)
    counts: dict[str, Count] | None = None  # Declared records, by part.
    spent: tuple[Gaussian, ...] = ()
    pace: float | None = Field(default=None, gt=0)  # Where the budget controller last settled.
    epsilon: float = 0.0
    own_epsilon: float | None = None  # With shared noise: if no other site added its share.
    epsilon_all: float = 0.0  # With the other federations that share the ledger.
    unprotected: bool = False  # Something left without noise, so that no epsilon holds.


class Entry(Link):
    """One event at a site.

    `count` and `charge` pay for a declared count and for a step. `repeat` masks an earlier round's
    contribution again. `release` and `receipt` follow a bundle out and back. `disclosure` sends something
    outside the budget. `recovery` catches up after a restore.
    """

    kind: Literal["count", "charge", "repeat", "release", "receipt", "disclosure", "recovery"]
    site: str
    federation: Hex256  # The fingerprint of its first charter.
    round: int = Field(ge=0)
    step: int | None = None
    answers: Hex256 | None = None  # The global bundle.
    repeats: int | None = None  # The round whose contribution is masked again.
    pays: int | None = None  # For a release: the index of the entry that pays for it.
    bundle: Hex256 | None = None
    charge: tuple[Mechanism, ...] = ()
    note: str = ""
    balance: Balance


class Receipt(Settings):
    round: int = Field(ge=0)
    bundle: Hex256


class ServerEntry(Link):
    """The server opened a round, or took in a disclosure."""

    kind: Literal["start", "merge", "reopen", "amend", "recovery", "disclosure"]
    round: int
    bundle: Hex256
    merged: dict[str, Hex256] = Field(default_factory=dict)  # The sites' bundles that went into this state.
    received: tuple[Entry, ...] = ()


def is_behind(entries: Sequence[Entry], shown: Entry | None) -> bool:
    """Whether the server shows one of the site's entries that it neither has nor has recovered past."""
    if shown is None:
        return False
    return not any(
        entry == shown or (entry.kind == "recovery" and entry.round >= shown.round) for entry in entries
    )


def spent_elsewhere(ledger: Sequence[Entry], federation: str, site: str) -> tuple[Gaussian, ...]:
    """What the other workspaces that share a ledger have spent."""
    balances = {(entry.federation, entry.site): entry.balance for entry in ledger}
    balances.pop((federation, site), None)
    return tally(release for balance in balances.values() for release in balance.spent)
