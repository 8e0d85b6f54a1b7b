"""What the guided model and MS-Net have in common. Importing this needs no torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fedrock.federation.task import State
from fedrock.neural.network import Network
from fedrock.rock.permeability.samples import Rock, Samples
from fedrock.rock.permeability.settings import PermeabilitySettings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fedrock.neural.data import Keys, Records


@dataclass(frozen=True)
class Estimate:
    permeability: float  # Voxel².
    velocity: NDArray[np.float32] | None  # Along the flow, which is along the first axis.


Estimator = Callable[[Rock], Estimate]


class Model(ABC):
    def __init__(self, network: Network, settings: PermeabilitySettings) -> None:
        self.network, self.settings = network, settings

    @abstractmethod
    def module(self) -> "nn.Module": ...

    @abstractmethod
    def records(self, samples: Samples, paths: Sequence[Path], keys: "Keys") -> "Records":
        """What training needs of these samples, which all have a field."""

    @abstractmethod
    def loss(self, velocity_scale: float, module: "nn.Module", *batch: "Tensor") -> "Tensor":
        """One value for each record."""

    @abstractmethod
    def estimator(self, state: State, *, fields: bool) -> Estimator:
        """A function of one percolating sample, safe to call from several threads."""
