"""The state of training as the payload of a global bundle."""

import hashlib
import os
from pathlib import Path

from fedrock.bundle import arrays, payload
from fedrock.crypto.keys import Keys
from fedrock.errors import DataError
from fedrock.federation.charter import SERVER
from fedrock.federation.messages import Global, Signed
from fedrock.federation.task import State, public

_STATE = "state"


def write(path: Path, message: Global, state: State, keys: Keys) -> str:
    """Write a global bundle, sealed for the server and then each site, and return its hash."""
    charter, key, pieces = message.charter, os.urandom(32), arrays.pack(public(state))
    recipients = [charter.server.sealing, *(charter.roster[site].keys.sealing for site in charter.sites)]
    streams = [
        payload.wrapped(key, recipients, message.context),
        payload.sealed(_STATE, sum(map(len, pieces)), pieces, key),
    ]
    return message.write(path, streams, keys)


def read(opened: Signed[Global], party: str, keys: Keys) -> State:
    recipient = (SERVER, *opened.message.charter.sites).index(party)
    chunks = payload.unsealed(opened.bundle, _STATE, keys, opened.message.context, recipient)
    try:
        return arrays.unpack(chunks, opened.bundle.size)
    except ValueError as error:
        raise DataError(f"The state in {opened.name} cannot be read: {error}.") from None


def digest(state: State) -> str:
    """What the plan pins of the first state."""
    hashed = hashlib.sha256()
    for piece in arrays.pack(public(state)):
        hashed.update(piece)
    return hashed.hexdigest()
