"""Unlike generated rocks for three sites and a blind set, with their flow solved."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrock.errors import DataError
from fedrock.federation.task import Sample
from fedrock.rock import batch, flow
from fedrock.rock.clusters import percolates
from fedrock.rock.fields import write_field
from fedrock.rock.gates import Conditions
from fedrock.rock.generate import generate
from fedrock.rock.permeability.settings import PermeabilitySettings
from fedrock.rock.volumes import read_volume, study_name, write_sample

SIDE = 24
TRAINING, BLIND = 48, 10  # Samples of each site's rock.


@dataclass(frozen=True)
class _Rock:
    kind: str
    porosity: tuple[float, float]
    feature_size: tuple[float, float]
    microns: float


_SITES = {
    "north": _Rock("spheres", (0.2, 0.5), (8, 14), 3.0),
    "south": _Rock("blobs", (0.2, 0.35), (6, 14), 2.0),
    "west": _Rock("fractures", (0.11, 0.25), (6, 16), 5.0),
}


def generate_sites(folder: Path, seed: int, settings: PermeabilitySettings) -> Sample:
    images = []
    for digit, (site, rock) in enumerate(_SITES.items()):
        random = np.random.default_rng([seed, digit])
        for number in range(TRAINING + BLIND):
            sample = folder / (site if number < TRAINING else "blind") / study_name(digit, number, SIDE)
            images.append(write_sample(sample, _percolating(rock, random, settings.flow), rock.microns))

    def solve(image: Path, threads: int) -> None:
        write_field(image, flow.solve(read_volume(image), settings.flow, threads=threads))

    for outcome in batch.each(solve, images, "Solving the flow"):
        if outcome.error:
            raise DataError(outcome.error)
    return Sample({site: folder / site for site in _SITES}, folder / "blind", plan=_changes(settings))


def _percolating(rock: _Rock, random: np.random.Generator, conditions: Conditions) -> np.ndarray:
    while True:
        porosity, size = random.uniform(*rock.porosity), random.uniform(*rock.feature_size)
        pore = generate(
            rock.kind, SIDE, porosity=porosity, feature_size=size, seed=int(random.integers(2**32))
        )
        if percolates(pore):
            return np.moveaxis(pore, 0, conditions.axis)


def _changes(settings: PermeabilitySettings) -> dict[str, object]:
    """MS-Net is cut down to what trains in minutes; the study's gate would reject such small pores."""
    if settings.architecture == "guided":
        return {}
    return {
        "rounds": 3,
        "msnet": {"scales": 3, "filters": 2, "variance_floor": 10},
        "gates.max_crossover_saturation": None,
        "training.epochs": 3,
        "training.learning_rate": 3e-3,
    }
