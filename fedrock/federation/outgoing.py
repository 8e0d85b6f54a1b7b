"""How a bundle leaves a site: stored once, approved if the policy asks, entered in the ledger, published."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from fedrock import files
from fedrock.bundle import payload
from fedrock.bundle.reader import SUFFIX
from fedrock.bundle.writer import Stream
from fedrock.federation import approval, messages
from fedrock.federation.account import Account
from fedrock.federation.charter import Charter
from fedrock.federation.messages import Disclosure, FromSite
from fedrock.federation.site_folder import SiteFolder, secret_path

CONTENT = "content"


def store(site: SiteFolder, message: FromSite, streams: Callable[[bytes], Sequence[Stream]]) -> Path:
    """Write a bundle under a fresh secret, which the site keeps."""
    path, secret = site.folder(message.round) / message.file_name, os.urandom(32)
    files.write(secret_path(path), secret, private=True)
    message.write(path, streams(secret), site.keys)
    return path


def seal_disclosure(message: Disclosure, charter: Charter, content: bytes, secret: bytes) -> list[Stream]:
    return [
        payload.wrapped(secret, [charter.server.sealing], message.context),
        payload.sealed(CONTENT, len(content), [content], secret),
    ]


def send(account: Account, stored: Path) -> Path:
    """Put a stored bundle in the outbox, or in pending/ until an officer approves it; return where it is."""
    site, signed = account.site, messages.read(stored, FromSite)
    waiting = site.pending / stored.name
    signatures = [approval.signature_path(folder / stored.name) for folder in (site.pending, site.inbox)]
    if not any(entry.kind == "release" and entry.bundle == signed.digest for entry in account.entries):
        note = ""
        if keys := approval.public_keys(site.settings.policy.approval, site.root):
            present = [path for path in signatures if path.exists()]
            if not present:
                files.mirror(stored, waiting)
                return waiting
            # The stored bundle is what gets sent, so it is what the signature must fit.
            signature = max(present, key=lambda path: path.stat().st_mtime)
            note = f"approved by {approval.approver(stored, signature, keys)}"
            files.copy(signature, approval.signature_path(stored))
        paying = signed.message.entries[-1]
        account.enter("release", round=paying.round, pays=paying.index, bundle=signed.digest, note=note)
    published = site.publish(stored)
    for path in (*signatures, waiting):
        path.unlink(missing_ok=True)
    return published


def send_pending(account: Account) -> list[Path]:
    """Try again for everything in pending/. An answer to a round that is over is dropped unsent."""
    site, places = account.site, []
    for waiting in sorted(site.pending.glob(f"*{SUFFIX}")):
        for stored in (folder / waiting.name for folder in site.rounds.iterdir()):
            if not stored.exists():
                continue
            message = messages.peek(stored, FromSite)
            if isinstance(message, Disclosure) or message.round == account.message.round:
                places.append(send(account, stored))
            else:
                waiting.unlink()
    return places
