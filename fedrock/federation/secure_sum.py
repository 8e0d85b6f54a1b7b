"""The secure sum: a site's values to masked ciphertext, and the cohort's ciphertexts to their sum."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.bundle import payload
from fedrock.bundle.reader import SIGNATURE
from fedrock.bundle.writer import Stream
from fedrock.crypto import masks, paillier, sealing
from fedrock.crypto.fixedpoint import Ring, ring_type
from fedrock.crypto.keys import Keys
from fedrock.errors import DataError
from fedrock.federation.blocks import Block
from fedrock.federation.charter import Charter
from fedrock.federation.cohort import Cohort
from fedrock.federation.lanes import Lane, lay_out
from fedrock.federation.messages import Answer, Signed
from fedrock.federation.task import Arrays


@dataclass(frozen=True)
class SecureSum:
    """One round's sum. The masks are bound to `answers`, the hash of the global bundle that opened it."""

    charter: Charter
    answers: str
    cohort: Cohort
    blocks: Sequence[Block]

    @cached_property
    def lanes(self) -> list[Lane]:
        return lay_out(self.blocks, self.cohort)

    def protect(self, answer: Answer, values: Arrays, keys: Keys, secret: bytes) -> list[Stream]:
        """The tensors of a site's bundle. `secret` is the payload key, or the seed of the randomisers."""
        modulus, site = self.charter.paillier, answer.sender
        streams = [] if modulus else [payload.wrapped(secret, [self.charter.server.sealing], answer.context)]
        for lane in self._lanes_of(site):
            peers = {peer: self.charter.roster[peer].keys.masking for peer in lane.senders if peer != site}
            plain = lane.encode(values, self.cohort.weight(site, lane.part))
            chunks = masks.masked(
                plain, site, keys.masking, peers, f"fedrock 1 mask {self.answers} {lane.name}"
            )
            if modulus:
                encrypted = paillier.encrypt(self._packing(lane), chunks, secret, f"fedrock 1 {lane.name}")
                streams.append(Stream(lane.name, self._size(lane), encrypted))
            else:
                pieces = (chunk.data for chunk in chunks)
                streams.append(payload.sealed(lane.name, lane.bytes, pieces, secret, len(streams)))
        return streams

    def sizes(self, site: str) -> dict[str, int]:
        """The bytes of each tensor in a site's bundle, in order."""
        key = {} if self.charter.paillier else {payload.KEYS: sealing.WRAPPED_BYTES}
        return {**key, **{lane.name: self._size(lane) for lane in self._lanes_of(site)}}

    def check(self, answer: Signed[Answer]) -> None:
        found = [(name, len(span)) for name, span in answer.bundle.spans.items() if name != SIGNATURE.name]
        if found != list(self.sizes(answer.message.sender).items()):
            raise DataError(
                f"{answer.name} does not hold this round's blocks. "
                f"Check that {answer.message.sender} runs the same release of fedrock as the server."
            )

    def add(self, answers: Mapping[str, Signed[Answer]], keys: Keys, private: Any) -> dict[str, NDArray[Any]]:
        """The sum of each block, in memory for one vector however many sites there are."""
        values: dict[str, NDArray[Any]] = {}
        for lane in self.lanes:
            ring, sent = lane.zeros(), [answers[site] for site in lane.senders]
            for chunks in [self._decrypt(lane, sent, private)] if private else _unseal(lane, sent, keys):
                start = 0
                for chunk in chunks:
                    part = ring[start : start + len(chunk)]
                    part += chunk[: len(part)]
                    start += len(chunk)
            values |= lane.decode(ring)
        return values

    def _decrypt(self, lane: Lane, sent: Sequence[Signed[Answer]], private: Any) -> Iterator[Ring]:
        packing = self._packing(lane)
        size = paillier.BATCH * packing.width
        batches = (
            [answer.bundle.read(lane.name, start, start + size) for answer in sent]
            for start in range(0, self._size(lane), size)
        )
        return paillier.decrypt_sum(packing, private, batches)

    def _lanes_of(self, site: str) -> list[Lane]:
        return [lane for lane in self.lanes if site in lane.senders]

    def _packing(self, lane: Lane) -> paillier.Packing:
        return paillier.Packing(int(self.charter.paillier or "", 16), lane.bits, len(lane.senders), lane.size)

    def _size(self, lane: Lane) -> int:
        if not self.charter.paillier:
            return sealing.sealed_size(lane.bytes)
        packing = self._packing(lane)
        return packing.count * packing.width


def _unseal(lane: Lane, sent: Sequence[Signed[Answer]], keys: Keys) -> Iterator[Iterator[Ring]]:
    for answer in sent:
        chunks = payload.unsealed(answer.bundle, lane.name, keys, answer.message.context)
        yield (np.frombuffer(chunk, ring_type(lane.bits)) for chunk in chunks)
