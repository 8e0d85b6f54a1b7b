"""The guided model: the guide field, corrected pore by pore by a tiny network. It predicts without torch.

The network gives each pore a factor on its resistance to flow. To first order the sample's resistance changes
by the mean of those factors, weighted by where the guide dissipates its energy: in the throats. That gives
the permeability. Two more outputs reshape the field, which is then scaled to that mean.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedrock.federation.task import State
from fedrock.neural.layout import Entry, Layout
from fedrock.rock.permeability import guide
from fedrock.rock.permeability.features import FEATURES, describe
from fedrock.rock.permeability.model import Estimate, Estimator, Model
from fedrock.rock.permeability.multigrid import Floats
from fedrock.rock.permeability.samples import Rock, Samples

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedrock.neural.data import Keys, Records

WIDTH = 8
SHAPES: dict[str, tuple[int, ...]] = {"hidden": (WIDTH, len(FEATURES)), "head": (3, WIDTH)}
DRAWN_PORES = 2048  # Of each sample, for training.
FIELD_GAIN = 0.4  # Errors in single pores do not average out of a field, so noise must move it less.
ERROR_SCALE = 0.02  # The error in log permeability above which the loss grows linearly.
_PORES_A_PASS = 8192  # Their activations stay in the processor's cache.

Layer = Callable[[Any], Any]


def corrections(hidden: Layer, head: Layer, features: Any) -> Any:
    """The network, on NumPy arrays or on tensors. In a straight channel it corrects nothing."""
    sums = hidden(features)
    return head(8 * sums / (4 + abs(sums))) * features[..., :1]


def corrected(outputs: Any, velocities: Any) -> Any:
    return velocities[..., 0] + FIELD_GAIN * (velocities * outputs[..., 1:]).sum(-1)


class Guided(Model):
    def module(self) -> "nn.Module":
        from torch import nn

        layers = nn.ModuleDict(
            {name: nn.Linear(inputs, outputs) for name, (outputs, inputs) in SHAPES.items()}
        )
        for parameter in layers["head"].parameters():
            nn.init.zeros_(parameter)
        return layers

    def records(self, samples: Samples, paths: Sequence[Path], keys: "Keys") -> "Records":
        import torch

        from fedrock.neural.data import InMemory

        columns = zip(*samples.each(_record, "Solving the guides", paths), strict=True)
        return InMemory(
            *(torch.from_numpy(np.stack(column, dtype=np.float32)) for column in columns), keys=keys
        )

    def loss(self, velocity_scale: float, module: "nn.Module", *batch: "Tensor") -> "Tensor":
        features, shares, velocities, velocity, excess = batch
        outputs = corrections(module.get_submodule("hidden"), module.get_submodule("head"), features)
        error = (shares * outputs[..., 0].exp()).sum(-1).log() - excess
        field_error = (corrected(outputs, velocities) - velocity).square().sum(-1)
        loss: Tensor = (error**2 + ERROR_SCALE**2).sqrt() - ERROR_SCALE + field_error
        return loss

    def estimator(self, state: State, *, fields: bool) -> Estimator:
        self.network.layout(state).require_fit(_layout(), "The weights")
        weights = self.network.weights(state)

        def layer(name: str) -> Layer:
            return lambda inputs: (weights[f"{name}.weight"] @ inputs.T + weights[f"{name}.bias"][:, None]).T

        def estimate(rock: Rock) -> Estimate:
            solved = guide.solve(rock.connected, rock.periodic)
            features, dissipation, velocities = describe(solved)
            parts = np.array_split(features, -(-len(features) // _PORES_A_PASS))
            outputs = np.concatenate([corrections(layer("hidden"), layer("head"), part) for part in parts])
            resisted = (dissipation * np.exp(outputs[:, 0])).sum(dtype=np.float64)
            permeability = float(solved.permeability * dissipation.sum(dtype=np.float64) / resisted)
            if not fields:
                return Estimate(permeability, None)
            velocity = solved.dense(corrected(outputs, velocities))[tuple(map(slice, rock.connected.shape))]
            return Estimate(
                permeability, velocity * np.float32(permeability / velocity.mean(dtype=np.float64))
            )

        return estimate


def _layout() -> Layout:
    shapes = {f"{name}.weight": shape for name, shape in SHAPES.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in SHAPES.items()}
    return Layout(
        entries=tuple(Entry(name=name, shape=shape, dtype="float32") for name, shape in shapes.items())
    )


def _record(rock: Rock) -> tuple[Floats, ...]:
    """A sample in a fixed size: pores drawn evenly from where the energy, the speed and the volume are.

    Velocities are weighted so that their squared errors add up to the whole field's relative one.
    """
    solved = guide.solve(rock.connected, rock.periodic)
    features, dissipation, velocities = describe(solved)
    true = rock.velocity[tuple((solved.cells % rock.velocity.shape).T)]
    chances = sum(
        each / each.sum(dtype=np.float64) for each in (dissipation, dissipation, true**2, np.ones(len(true)))
    )
    ladder = np.cumsum(chances)
    drawn = np.searchsorted(ladder, (np.arange(DRAWN_PORES) + 0.5) / DRAWN_PORES * ladder[-1])
    weights = 1 / np.asarray(chances)[drawn]
    shares = dissipation[drawn] * weights
    excess = solved.permeability / rock.permeability
    roots = np.sqrt(weights / (weights * true[drawn] ** 2).sum())
    guessed = velocities[drawn] / excess * roots[:, None]
    return features[drawn], shares / shares.sum(), guessed, true[drawn] * roots, np.log(np.float32(excess))
