"""Generated data for `fedrock demo custom`: three sites that each see one part of a curved relation."""

from pathlib import Path

import numpy as np

from fedrock import files
from fedrock.federation.task import Sample
from fedrock.records import write_csv

_ROWS = 3000
_SHALINESS = {"north": (-2.0, 0.5), "east": (-1.2, 1.2), "south": (-0.5, 2.0), "blind": (-2.0, 2.0)}


def generate(folder: Path, seed: int) -> Sample:
    """The curves are in standard units, as a network wants them."""
    random = np.random.default_rng(seed)
    for name, shaliness in _SHALINESS.items():
        density, neutron, scatter = random.normal(size=(3, _ROWS))
        gamma = random.uniform(*shaliness, _ROWS)
        porosity = 0.3 * neutron - 0.6 * density + np.cos(1.2 * gamma) + 0.1 * scatter
        rows = np.column_stack([density, neutron, gamma, porosity]).round(4).tolist()
        write_csv(folder / name / "logs.csv", ["density", "neutron", "gamma", "porosity"], rows)
    files.copy(Path(__file__).with_name("starter.py"), folder / "model.py")
    return Sample(
        {name: folder / name for name in _SHALINESS if name != "blind"},
        folder / "blind",
        folder / "model.py",
        {"rounds": 8, "training.batch": 128, "training.epochs": 2, "training.learning_rate": 0.02},
    )
