"""From a site's trained weights to its blocks, and what it must remember of them."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.crypto.fixedpoint import FixedPoint
from fedrock.errors import DataError
from fedrock.federation.task import Arrays, Job, State
from fedrock.neural.layout import Role
from fedrock.neural.network import Mutable, Network, Slot, peak

log = logging.getLogger(__name__)


def starting_point(network: Network, state: State, memory: Arrays) -> State:
    """The global model, the site's local tensors, and whatever it has learnt but not yet sent.

    Starting from the unsent residual, and not merely adding it to the next update, keeps a site from
    learning the same thing again in each round that a block waits.
    """
    start = dict(network.own_model(state, memory))
    for entry in network.layout(state).of(Role.WEIGHT):
        if (residual := memory.get(network.key("residual", entry.name))) is not None:
            key = network.key("weights", entry.name)
            start[key] = state[key] + residual
    return start


def updates(network: Network, job: Job, trained: Arrays) -> tuple[Mutable, Mutable]:
    """The update blocks, and the residuals that pruning and 16 bits leave at the site."""
    training, state, values = network.training, job.state, {}
    layout = network.layout(state)
    changes = {
        entry.name: _change(trained[entry.name], state[network.key("weights", entry.name)])
        for entry in layout.of(Role.WEIGHT, Role.BUFFER)
    }
    for entry in layout.of(Role.WEIGHT):
        require_range(entry.name, changes[entry.name], training.range)
    for entry in layout.of(Role.BUFFER):
        require_range(entry.name, changes[entry.name], training.buffer_range)
        values[network.key("update", entry.name)] = changes.pop(entry.name).astype(np.float64).reshape(-1)
    for slot in network.slots(state):
        change = sent = changes[slot.piece.entry.name].reshape(-1)[slot.piece.span]
        if training.compressed:
            sent = (
                _in_16_bits(slot, change, job.weights.get(network.part, 1))
                if training.bits == 16
                else change.copy()
            )
            change -= sent
        values[network.key("update", slot.piece.name)] = sent
    kept = changes.items() if training.compressed else ()
    return values, {network.key("residual", name): change for name, change in kept if change.any()}


def control_shift(network: Network, state: State, memory: Arrays) -> Mutable:
    """SCAFFOLD's c - c_i for each weight; both are zero until they have been sent."""
    shift = {entry.name: np.zeros(entry.size, entry.wide) for entry in network.layout(state).of(Role.WEIGHT)}
    for piece in network.pruning(state).pieces:
        key = network.key("control", piece.name)
        if key in state:
            shift[piece.entry.name][piece.span] = state[key] - memory.get(key, 0)
    return shift


def controls(network: Network, state: State, control: Arrays) -> Mutable:
    """The site's new control variate, whole and not as a change, so that the mean suits any cohort."""
    values = {}
    for slot in network.slots(state):
        piece = slot.piece
        values[network.key("control", piece.name)] = part = control[piece.entry.name][piece.span].copy()
        require_range(f"the gradient of {piece.entry.name}", part, network.training.range)
    return values


def require_range(name: str, change: NDArray[Any], bound: float) -> None:
    reach = peak(change)
    if not np.isfinite(reach):
        raise DataError(
            f"Training made `{name}` NaN or infinite, so nothing was sent. "
            "Look for missing values in the data, or lower training.learning_rate."
        )
    if reach > bound:
        raise DataError(
            f"Training moved `{name}` by {reach:.4g}, beyond the plan's range of {bound:.4g}, so nothing was "
            "sent. Scale the data, lower training.learning_rate, or raise training.range."
        )


def _in_16_bits(slot: Slot, change: NDArray[Any], weight: float) -> NDArray[Any]:
    """What the ring can carry of a change. Rounding here, and not there, lets the site keep the error."""
    step = (FixedPoint.for_mean(slot.bound, 16, sites=1).step or 0) / weight
    most = max(0, math.ceil(slot.bound / step) - 2)
    if peak(change) > slot.bound:
        log.warning(
            "`%s` moved beyond this round's 16-bit range. The rest waits at the site.", slot.piece.name
        )
    sent: NDArray[Any] = np.rint(change / step).clip(-most, most) * step
    return sent


def _change(new: NDArray[Any], old: NDArray[Any]) -> NDArray[Any]:
    """An infinite constant, as in an attention mask, has not changed."""
    change = np.zeros(old.shape, old.dtype)
    np.subtract(new, old, out=change, where=new != old)
    return change
