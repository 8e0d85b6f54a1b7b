"""One protected round with no task and no workspace: the product's own code, from arrays to signed files."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fedrock.crypto.keys import Keys
from fedrock.federation import messages, states
from fedrock.federation.blocks import RECORDS, Block
from fedrock.federation.charter import Charter, Member
from fedrock.federation.cohort import Cohort
from fedrock.federation.messages import Answer, Global
from fedrock.federation.secure_sum import SecureSum
from fedrock.federation.task import Arrays
from fedrock.machine import cores
from fedrock.privacy.chain import Chain, now
from fedrock.privacy.ledger import Balance, Entry


class Round:
    """Sites with these `counts`; under Paillier if there is a private `key`, otherwise under HPKE."""

    def __init__(self, folder: Path, blocks: Sequence[Block], counts: Iterable[int], key: Any = None) -> None:
        self.folder, self.key, self.server = folder, key, Keys.generate()
        declared = {f"site{number:03d}": {RECORDS: count} for number, count in enumerate(counts)}
        self.sites = {site: Keys.generate() for site in declared}
        cipher = {"key_bits": key.public_key.n.bit_length()} if key else {"encryption": "hpke"}
        self.charter = Charter(
            version=1,
            terms={"task": "none", **cipher},
            server=self.server.public,
            paillier=f"{key.public_key.n:x}" if key else None,
            roster={site: Member(keys=keys.public) for site, keys in self.sites.items()},
        )
        self.sum = SecureSum(
            self.charter, os.urandom(32).hex(), Cohort(1, self.charter.sites, declared), blocks
        )
        self.headers = {site: self._header(site) for site in self.sites}

    def protect(self, site: str, values: Arrays) -> Path:
        header, keys = self.headers[site], self.sites[site]
        header.write(self.folder / site, self.sum.protect(header, values, keys, os.urandom(32)), keys)
        return self.folder / site

    def add(self) -> Arrays:
        with ThreadPoolExecutor(cores()) as pool:
            answers = list(pool.map(lambda site: messages.read(self.folder / site, Answer), self.sites))
        for signed in answers:
            messages.check_sender(signed, self.charter)
            self.sum.check(signed)
        return self.sum.add(dict(zip(self.sites, answers, strict=True)), self.server, self.key)

    def publish(self, state: Arrays) -> None:
        message = Global(
            sender="server",
            fingerprint=self.charter.fingerprint,
            round=2,
            step=2,
            opened=now(),
            cohort=self.charter.sites,
            charter=self.charter,
        )
        states.write(self.folder / "global", message, state, self.server)

    def _header(self, site: str) -> Answer:
        ledger = Chain(self.folder / f"{site}.jsonl", Entry, self.folder / f"{site}.head")
        ledger.create()
        fingerprint, count = self.charter.fingerprint, dict(self.sum.cohort.counts[site])
        balance = Balance(unit="record", delta=1e-5, counts=count, unprotected=True)
        entry = ledger.append(
            self.sites[site], kind="charge", site=site, federation=fingerprint, round=1, balance=balance
        )
        return Answer(
            sender=site,
            fingerprint=fingerprint,
            round=1,
            answers=self.sum.answers,
            count=count,
            charge=(),
            entries=(entry,),
        )
