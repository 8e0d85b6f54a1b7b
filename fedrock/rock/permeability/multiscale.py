"""MS-Net on rock samples: its input, its augmentation, and volumes of any size."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrock.federation.task import State
from fedrock.neural import modules
from fedrock.neural.data import Keys, Record, Records, Streamed
from fedrock.rock import limits
from fedrock.rock.distance import squared_distance
from fedrock.rock.permeability import msnet, scale
from fedrock.rock.permeability.model import Estimate, Estimator, Model
from fedrock.rock.permeability.samples import Rock, Samples

_BYTES_A_VOXEL_AND_FILTER = 40  # To predict.


class Multiscale(Model):
    def module(self) -> nn.Module:
        return msnet.MSNet(self.settings.msnet.scales, self.settings.msnet.filters)

    def records(self, samples: Samples, paths: Sequence[Path], keys: Keys) -> Records:
        def read(index: int) -> Record:
            rock = samples.read(paths[index])
            return self._distance(rock), self._padded(rock.velocity)

        return Streamed(len(paths), read, lambda: keys, augment)

    def loss(self, velocity_scale: float, module: nn.Module, *batch: Tensor) -> Tensor:
        distance, velocity = batch
        return msnet.loss(module(distance), velocity / velocity_scale, self.settings.msnet.variance_floor)

    def estimator(self, state: State, *, fields: bool) -> Estimator:
        module = modules.load(self.network, self.module(), state).eval()
        turn = threading.Lock()  # Torch already uses every core for one volume.

        def estimate(rock: Rock) -> Estimate:
            needed = _BYTES_A_VOXEL_AND_FILTER * self.settings.msnet.filters * rock.fluid.size
            limits.check_memory(f"MS-Net on {rock.volume.path}", needed)
            distance = self._distance(rock).to(modules.device())
            with turn, torch.no_grad():
                padded = module(distance[None])[-1][0].cpu().numpy()
            velocity = padded[tuple(map(slice, rock.fluid.shape))] * np.float32(scale.of(state))
            return Estimate(max(0.0, float(velocity.mean(dtype=np.float64))), velocity if fields else None)

        return estimate

    def _distance(self, rock: Rock) -> Tensor:
        return self._padded(np.sqrt(squared_distance(rock.fluid), dtype=np.float32))

    def _padded(self, volume: NDArray[Any]) -> Tensor:
        """Mirrored outwards until every scale has whole voxels; solid would block the flow."""
        coarsest = 2 ** (self.settings.msnet.scales - 1)
        return torch.from_numpy(np.pad(volume, [(0, -side % coarsest) for side in volume.shape], "symmetric"))


def augment(record: Record) -> Record:
    """One of the 16 flips and turns that keep the axis of flow.

    Stokes flow is reversible, so a sample flipped end for end has the flipped field, with the same sign.
    """
    *flips, turn = torch.randint(2, (4,)).tolist()
    axes = [axis for axis, flip in enumerate(flips) if flip]
    return tuple((volume.transpose(1, 2) if turn else volume).flip(axes).contiguous() for volume in record)
