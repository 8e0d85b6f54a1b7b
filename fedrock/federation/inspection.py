"""What a bundle holds, byte by byte; and, for a site's own, proof of what is under the encryption."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrock import files
from fedrock.bundle import arrays, payload
from fedrock.bundle.layout import LENGTH_BYTES
from fedrock.bundle.reader import SIGNATURE
from fedrock.bundle.writer import Stream
from fedrock.errors import DataError, UsageError
from fedrock.federation import messages, outgoing
from fedrock.federation.answering import Answering
from fedrock.federation.messages import Answer, Disclosure, FromSite, Message, Signed
from fedrock.federation.site import Site
from fedrock.federation.site_folder import content_path, secret_path
from fedrock.federation.task import Arrays

_SHOWN = 8


@dataclass(frozen=True)
class Section:
    name: str
    start: int
    bytes: int
    account: str


@dataclass(frozen=True)
class BlockView:
    name: str
    shape: tuple[int, ...]
    minimum: float
    mean: float
    maximum: float
    first: list[float]


@dataclass(frozen=True)
class Inspection:
    sha256: str
    bytes: int
    signer: str
    header: Mapping[str, Any]
    sections: Sequence[Section]
    proven: bool = False  # Whether the content below, encrypted again, gives exactly the file's tensors.
    blocks: Sequence[BlockView] = ()
    disclosure: str | None = None


def inspect(path: Path, site: Site | None = None, content_to: Path | None = None) -> Inspection:
    """Account for a bundle. If `site` wrote it, also show and prove its content, or save that whole."""
    signed = messages.read(path, Message)
    message, bundle = signed.message, signed.bundle
    values: Arrays = {}
    disclosed = None
    own = site is not None and isinstance(message, FromSite) and bundle.signer == site.public_keys.signing
    if site and own and isinstance(message, FromSite):
        stored = site.folder(message.round) / message.file_name
        if not secret_path(stored).exists():
            raise DataError(
                f"{path.name} cannot be proven: this workspace lacks its round, or has pruned it."
            )
        secret = secret_path(stored).read_bytes()
        if isinstance(message, Answer):
            values, streams = _answer_again(site, message, secret)
        else:
            assert isinstance(message, Disclosure)
            disclosed = content_path(stored).read_bytes()
            streams = outgoing.seal_disclosure(
                message, site.opened(message.round).message.charter, disclosed, secret
            )
        _compare(signed, streams, message.entries[-1] in site.ledger.read())
    if content_to:
        if not own:
            raise UsageError("Only the site that wrote a bundle can show its content, in its own workspace.")
        arrays.save(content_to, values) if disclosed is None else files.write(content_to, disclosed)
    return Inspection(
        sha256=bundle.digest,
        bytes=bundle.size,
        signer=bundle.signer,
        header={"kind": message.kind, **message.as_json()},
        sections=_sections(signed, own),
        proven=own,
        blocks=[_view(name, value) for name, value in sorted(values.items()) if value.size],
        disclosure=None if disclosed is None else disclosed.decode(errors="backslashreplace"),
    )


def _answer_again(site: Site, answer: Answer, secret: bytes) -> tuple[Arrays, list[Stream]]:
    answering = Answering(site.account(site.opened(answer.round)))
    entry = answering.account.paid(answering.opened.digest)
    if entry is None or answering.header(entry) != answer:
        raise DataError(
            f"The header of {answer.file_name} is not what this site's ledger gives. Do not send it."
        )
    values = arrays.load(site.contribution_path(answering.source(entry).round))
    return values, answering.secure_sum().protect(answer, values, site.keys, secret)


def _compare(signed: Signed[Message], streams: Sequence[Stream], in_ledger: bool) -> None:
    bundle = signed.bundle
    same = in_ledger and [(each.name, each.size) for each in streams] == [
        (name, len(span)) for name, span in bundle.spans.items() if name != SIGNATURE.name
    ]
    for stream in streams:
        if same and stream.name != payload.KEYS:
            again, held = hashlib.sha256(), hashlib.sha256()
            for digest, chunks in ((again, stream.chunks), (held, bundle.chunks(stream.name, 1 << 20))):
                for chunk in chunks:
                    digest.update(chunk)
            same = again.digest() == held.digest()
    if not same:
        raise DataError(f"{signed.name} does not hold what this workspace stored for it. Do not send it.")


def _sections(signed: Signed[Message], proven: bool) -> list[Section]:
    accounts = {
        payload.KEYS: "the payload key, wrapped with fresh randomness: cannot be checked",
        SIGNATURE.name: "the sender's signature of every byte before it: valid",
    }
    other = "the content below, encrypted: identical" if proven else "encrypted content: not checked"
    spans = signed.bundle.spans
    header = next(iter(spans.values())).start - LENGTH_BYTES
    return [
        Section("length", 0, LENGTH_BYTES, "the length of the header"),
        Section("header", LENGTH_BYTES, header, "in clear, and canonical: it holds only what is shown"),
        *(Section(name, span.start, len(span), accounts.get(name, other)) for name, span in spans.items()),
    ]


def _view(name: str, value: Any) -> BlockView:
    first = value.reshape(-1)[:_SHOWN].tolist()
    return BlockView(name, value.shape, value.min().item(), value.mean().item(), value.max().item(), first)
