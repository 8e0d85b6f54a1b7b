"""The server half of one network, in NumPy alone: its state, its blocks and how their sum is applied."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrock.errors import UsageError
from fedrock.federation.blocks import RECORDS, MeanBlock, Spend
from fedrock.federation.plan import Plan
from fedrock.federation.task import SERVER_ONLY, Arrays, State, Total
from fedrock.neural.layout import LOCAL, MAX_TENSORS, Entry, Layout, Role
from fedrock.neural.pruning import HEADROOM, Piece, Pruning
from fedrock.neural.settings import Training

FEDADAM_BETAS, FEDADAM_TAU = (0.9, 0.99), 1e-3

Mutable = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Slot:
    """A piece that travels in this round, and its declared range."""

    index: int
    piece: Piece
    bound: float
    rounds: int  # How many rounds of training its update holds: more than one if it has waited.


@dataclass(frozen=True)
class Network:
    """One network of a task. Its spend is `name`; its blocks, state and memory all start with `name/`.

    A task passes its whole state, total and memory: other keys are left alone.
    """

    plan: Plan
    training: Training
    name: str = "network"
    part: str = RECORDS
    steps: range | None = None  # The task's steps in which it trains, if not all; the rate decays over them.

    def __post_init__(self) -> None:
        if self.training.strategy == "fedbn" and self.plan.privacy:
            raise UsageError(
                "FedBN keeps statistics of a site's records that no noise covers, so it needs privacy=off. "
                "Under privacy choose another strategy, and personalise the final model."
            )

    def key(self, kind: str, name: str = "") -> str:
        return f"{self.name}/{kind}/{name}" if name else f"{self.name}/{kind}"

    def spend(self, share: float = 1.0) -> Spend:
        """What one round of training costs. The survey costs nothing."""
        return Spend(self.name, share, self.part, self.training.schedule)

    def learning_rate(self, step: int) -> float:
        steps = self.steps or range(1, self.plan.rounds + 1)
        progress = min(1.0, (step - steps[0]) / max(1, steps[-1] - steps[0]))
        return float(self.training.learning_rate * self.training.decay**progress)

    def start(self, layout: Layout, weights: Arrays) -> Mutable:
        state = {self.key("weights", entry.name): weights[entry.name] for entry in layout.entries}
        return {**state, self.key("layout"): layout.encode()}

    def layout(self, state: State) -> Layout:
        return Layout.decode(state[self.key("layout")])

    def weights(self, state: State) -> Mutable:
        """The model under every name of its state dict."""
        return {name: state[self.key("weights", entry.name)] for name, entry in self.layout(state).named()}

    def slots(self, state: State) -> list[Slot]:
        pruning = self.pruning(state)
        if not pruning.pieces:
            return []
        waited, speed, bounds = self._traffic(state, pruning)
        if self.training.bits == 32:
            bounds = np.full_like(bounds, self.training.range)
        return [
            Slot(i, pruning.pieces[i], float(bounds[i]), int(waited[i]) + 1)
            for i in pruning.choose(waited, speed)
        ]

    def blocks(self, step: int, state: State) -> list[MeanBlock]:
        """Call this for the survey too: there the sites say what the tensors of a weights file are."""
        layout = self.layout(state)
        if step == 0:
            roles = MeanBlock(self.key("roles"), (len(layout.entries), 2), MAX_TENSORS, self.part, 64)
            return [] if layout.settled else [roles]
        blocks = []
        for slot in self.slots(state):
            name, shape = slot.piece.name, (slot.piece.size,)
            blocks.append(
                MeanBlock(self.key("update", name), shape, slot.bound, self.part, self.training.bits)
            )
            if self.training.strategy == "scaffold":
                blocks.append(MeanBlock(self.key("control", name), shape, self.training.range, self.part))
        for entry in layout.of(Role.BUFFER):
            blocks.append(
                MeanBlock(
                    self.key("update", entry.name), (entry.size,), self.training.buffer_range, self.part, 64
                )
            )
        return blocks

    def advance(self, step: int, state: State, total: Total) -> Mutable:
        """The whole next state. `state` is left as it was; the arrays of `total` are used up."""
        blocks = self.blocks(step, state)
        if not blocks or blocks[0].name not in total.values:
            return dict(state)
        if step == 0:
            return self._settle(state, total.values[self.key("roles")])
        slots, after = self.slots(state), dict(state)
        if self.training.compressed:
            after[self.key("traffic")] = self._observe(state, slots, total)
        for slot in slots:
            piece = slot.piece
            update = np.require(total.values[self.key("update", piece.name)], piece.entry.wide, "W")
            if self.training.strategy == "fedadam":
                self._adam(after, slot, update)
            key = self.key("weights", piece.entry.name)
            update += state[key].reshape(-1)[piece.span]
            after[key] = _replaced(after[key], piece, update)
            if self.training.strategy == "scaffold":
                after[self.key("control", piece.name)] = total.values[self.key("control", piece.name)]
        for entry in self.layout(state).of(Role.BUFFER):
            key = self.key("weights", entry.name)
            after[key] = _moved(entry, state[key], total.values[self.key("update", entry.name)])
        return after

    def local_model(self, state: State, memory: Arrays) -> State | None:
        """The model that the site had at the end of its last round."""
        kept = self._kept(self.layout(state).entries, memory)
        return {**state, **kept} if kept else None

    def own_model(self, state: State, memory: Arrays) -> State:
        """The global model with the site's own normalisation layers, under FedBN."""
        return {**state, **self._kept(self.layout(state).of(*LOCAL), memory)}

    def _kept(self, entries: list[Entry] | tuple[Entry, ...], memory: Arrays) -> Mutable:
        keys = ((self.key("weights", entry.name), self.key("last", entry.name)) for entry in entries)
        return {key: memory[kept] for key, kept in keys if kept in memory}

    def _settle(self, state: State, description: NDArray[Any]) -> Mutable:
        layout = self.layout(state).settle(description)
        tied = {self.key("weights", alias) for entry in layout.entries for alias in entry.aliases}
        return {**{key: state[key] for key in state if key not in tied}, self.key("layout"): layout.encode()}

    def pruning(self, state: State) -> Pruning:
        return Pruning(self.layout(state).of(Role.WEIGHT), self.training.keep)

    def _traffic(self, state: State, pruning: Pruning) -> NDArray[np.float64]:
        """Three rows with a column for each piece: rounds waited, speed and 16-bit range."""
        if self.key("traffic") in state:
            return state[self.key("traffic")]
        traffic = np.zeros((3, len(pruning.pieces)))
        # Nothing is known yet but the size of a step. What does not fit waits for the next round.
        traffic[2] = min(self.training.range, 256 * self.training.learning_rate)
        return traffic

    def _observe(self, state: State, slots: list[Slot], total: Total) -> NDArray[np.float64]:
        traffic = self._traffic(state, self.pruning(state)).copy()
        waited, speed, bounds = traffic
        waited += 1
        for slot in slots:
            update = total.values[self.key("update", slot.piece.name)]
            moved = float(np.linalg.norm(update)) / update.size**0.5
            speed[slot.index] = max(moved / slot.rounds, 1e-30)
            waited[slot.index] = 0
            # Sites' updates may cancel in the mean, so a range shrinks only by steps.
            least = max(slot.bound / 4, 1e-9)
            bounds[slot.index] = np.clip(HEADROOM * peak(update), least, self.training.range)
        return traffic

    def _adam(self, state: Mutable, slot: Slot, update: NDArray[Any]) -> None:
        """Reddi et al. (2021), algorithm 2; `update` becomes the server's step."""
        key, (first, second) = SERVER_ONLY + self.key("adam", slot.piece.name), FEDADAM_BETAS
        update /= slot.rounds
        mean, square = state.get(key, (0.0, FEDADAM_TAU**2))
        moments = np.stack([first * mean + (1 - first) * update, second * square + (1 - second) * update**2])
        rate = self.training.server_learning_rate * slot.rounds
        update[:] = rate * moments[0] / (np.sqrt(moments[1]) + FEDADAM_TAU)
        state[key] = moments


def peak(values: NDArray[Any]) -> float:
    """The largest magnitude, or NaN, without a copy of the values."""
    return max(float(values.max()), -float(values.min()))


def _replaced(tensor: NDArray[Any], piece: Piece, values: NDArray[Any]) -> NDArray[Any]:
    if piece.size == tensor.size:
        return values.reshape(tensor.shape)
    changed = tensor.copy()
    changed.reshape(-1)[piece.span] = values
    return changed


def _moved(entry: Entry, buffer: NDArray[Any], change: NDArray[Any]) -> NDArray[Any]:
    change = change if entry.wide.kind == "f" else np.rint(change)
    return np.asarray(buffer + change.astype(entry.wide).reshape(entry.shape))
