"""From the server's plan.yaml and roster to a charter, and what an amendment may change."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedrock import files
from fedrock.crypto import paillier
from fedrock.crypto.keys import PublicKeys
from fedrock.errors import Refused, UsageError
from fedrock.federation.charter import Charter, Member
from fedrock.federation.server_folder import ServerFolder
from fedrock.federation.task import Task

_AMENDABLE = ("rounds", "min_sites", "deadline", "encryption", "key_bits", "privacy")


def terms(server: ServerFolder, task: Task[Any], weights: str | None) -> dict[str, Any]:
    """The plan with its defaults and pins written out; `weights` is the hash of the first state."""
    pins = {"model": files.sha256(server.code) if server.code else None, "weights": weights}
    if task.plan.pins.model not in (None, pins["model"]):
        raise UsageError(f"{server.plan_file} pins another model file than {server.root / 'model.py'}.")
    return {**task.plan.as_mapping(), **task.settings.model_dump(mode="json", by_alias=True), "pins": pins}


def draft(
    server: ServerFolder,
    task: Task[Any],
    roster: Mapping[str, PublicKeys],
    weights: str | None,
    old: Charter | None = None,
    started: int = 0,
) -> Charter:
    if len(roster) < task.plan.min_sites:
        raise Refused(
            f"The roster has {len(roster)} of the {task.plan.min_sites} sites that the plan's min_sites asks "
            "for. Add enrolments with `fedrock server admit`."
        )
    members = {}
    for site, keys in roster.items():
        signers = old.roster[site].signers if old and site in old.roster else ()
        members[site] = Member(keys=keys, former=tuple(key for key in signers if key != keys.signing))
    return Charter(
        version=1,
        terms=terms(server, task, weights),
        server=server.public_keys,
        paillier=_modulus(server, task.plan.key_bits, old) if task.plan.encryption == "paillier" else None,
        roster=members,
        lineage=(*old.lineage, old.fingerprint) if old else (),
        started=started,
    )


def spoiling(old: Mapping[str, Any], new: Mapping[str, Any], task: Task[Any]) -> list[str]:
    """The changed keys after which the state so far would be meaningless."""
    free = tuple(f"{key}." for key in (*_AMENDABLE, *task.amendable))
    return [key for key in _changed(old, new) if not f"{key}.".startswith(free)]


def paillier_key(server: ServerFolder, modulus: str) -> Any:
    secrets = server.vault.load(_key_name(modulus))
    return paillier.private_key(int(secrets["p"], 16), int(secrets["q"], 16))


def _modulus(server: ServerFolder, bits: int, old: Charter | None) -> str:
    if old and old.paillier and old.plan.key_bits == bits and _key_name(old.paillier) in server.vault:
        return old.paillier
    server.vault.load("private")  # The new key takes the same passphrase, which this asks for.
    key = paillier.generate(bits)
    modulus = f"{key.public_key.n:x}"
    server.vault.save(_key_name(modulus), {"p": f"{key.p:x}", "q": f"{key.q:x}"})
    return modulus


def _key_name(modulus: str) -> str:
    return f"paillier-{modulus[-8:]}"


def _changed(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changed(before, after, f"{prefix}{key}.")
        elif before != after:
            yield prefix + key
