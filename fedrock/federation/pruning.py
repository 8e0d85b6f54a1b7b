"""Deleting the large files of old rounds. Ledgers, summaries, disclosures and approvals always stay."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from fedrock.errors import UsageError
from fedrock.federation.inbox import claims
from fedrock.federation.messages import Answer, FromSite, Global
from fedrock.federation.server_folder import ServerFolder
from fedrock.federation.site_folder import SiteFolder
from fedrock.federation.workspace import role_of

MIN_KEEP = 2  # A reopened round may mask the contribution of the round before it again.


@dataclass(frozen=True)
class Pruned:
    files: int
    bytes: int


def prune(root: Path | str = ".", keep: int = 3, *, dry_run: bool = False) -> Pruned:
    """Keep the newest `keep` rounds whole. The others can then no longer be inspected or gone back to."""
    if keep < MIN_KEEP:
        raise UsageError(f"At least {MIN_KEEP} rounds must be kept.")
    party = ServerFolder(root) if role_of(Path(root)) == "server" else SiteFolder(root)
    with party.lock():
        opened, first_kept = party.opened().message, min(sorted(party.issued())[-keep:])
        old = [folder for folder in party.rounds.glob("[0-9]*") if int(folder.name) < first_kept]
        patterns = (
            "round-*.safetensors",
            "round-*.secret",
            "contribution.*",
            "memory.*",
            "private.*",
            "scratch/*",
        )
        doomed = {path for folder in old for pattern in patterns for path in folder.glob(pattern)}
        for kind in (Global, Answer):
            doomed |= {path for path, each in claims(party.outbox, kind).items() if each.round < first_kept}
        if isinstance(party, SiteFolder):
            needed = party.memory_round(opened.step, opened.charter.started)
            doomed -= {party.memory_path(needed)} if needed is not None else set()
            doomed -= {party.global_path(each.round) for each in claims(party.pending, FromSite).values()}
        freed = sum(path.stat().st_size for path in doomed)
        for path in () if dry_run else doomed:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return Pruned(len(doomed), freed)
