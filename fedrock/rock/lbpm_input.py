"""LBPM's input: the raw image and `input.db`, written with the study's settings and read back."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrock import files
from fedrock.errors import DataError
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.fields import beside
from fedrock.rock.gates import Conditions
from fedrock.rock.volumes import Pores, Volume

MAX_DATABASE_BYTES = 64 * 1024

_DATABASE = """\
Domain {{
   Filename = "sample.raw"
   voxel_length = 1.0
   N = {whole}
   n = {part}
   nproc = 1, 1, {ranks}
   ReadType = "8bit"
   ReadValues = 0, 1
   WriteValues = 0, 1
   BC = 3
}}
MRT {{
   timestepMax = 100000
   tau = 1.0
   F = 0.0, 0.0, 0.0
   din = 1.001
   dout = 0.999
   tolerance = 1e-5
}}
Visualization {{
   write_silo = true
   format = "hdf5"
}}
"""


def run_folder(image: Path, axis: int) -> Path:
    return beside(image, f"axis{axis}.lbpm")


def domain(pore: Pores, conditions: Conditions) -> Pores:
    """The image as LBPM must see it: it drives flow along z, and wraps round in x and y unless walled off."""
    periodic = conditions.sides == "periodic"
    if conditions.remove_isolated:
        pore = remove_isolated(pore, conditions.axis, periodic=periodic)
    turned = np.moveaxis(pore, conditions.axis, 0)
    return turned if periodic else np.pad(turned, ((0, 0), (0, 1), (0, 1)))


def write_input(volume: Volume, conditions: Conditions, ranks: int = 1) -> Path:
    """Write a folder beside the image in which to run `lbpm_permeability_simulator input.db`."""
    fluid, folder = domain(volume.pore, conditions), run_folder(volume.path, conditions.axis)
    nz, ny, nx = fluid.shape
    if not remove_isolated(fluid, periodic=True).any():
        raise DataError(f"{volume.path} does not percolate along axis {conditions.axis}: there is no flow.")
    if nz % ranks:
        raise DataError(
            f"The {nz} slices of {volume.path} do not divide among {ranks} ranks. Change --ranks."
        )
    if any(folder.glob("vis*")):
        raise DataError(f"{folder} holds the output of an earlier run. Move it away first.")
    files.write(folder / "sample.raw", fluid.tobytes())
    text = _DATABASE.format(whole=f"{nx}, {ny}, {nz}", part=f"{nx}, {ny}, {nz // ranks}", ranks=ranks)
    files.write(folder / "input.db", text)
    return folder


@dataclass(frozen=True)
class Database:
    """The `Block { key = value, … }` entries of an `input.db`."""

    path: Path
    entries: dict[str, str]  # By "Block.key".

    @classmethod
    def read(cls, path: Path) -> "Database":
        if path.stat().st_size > MAX_DATABASE_BYTES:
            raise DataError(f"{path} is over {MAX_DATABASE_BYTES:,} bytes, the limit for an LBPM input file.")
        entries: dict[str, str] = {}
        blocks: list[str] = []
        text = re.sub(r'("[^"\n]*")|//.*', r"\1", path.read_text("utf-8-sig", "replace"))
        statement = ""
        for token in re.findall(r'"[^"\n]*"|.|\n', text + "\n"):
            if token == "{":
                blocks.append(statement.strip())
            elif token in ("}", "\n"):
                key, equals, value = statement.partition("=")
                if equals:
                    entries[".".join([*blocks[-1:], key.strip()])] = value.strip()
                elif token == "\n":  # A block's name may stand on the line above its brace.
                    continue
                if token == "}":
                    blocks = blocks[:-1]
            else:
                statement += token
                continue
            statement = ""
        if blocks:
            raise DataError(
                f"{path} ends inside the block {blocks[-1][:40]}. It was cut short: copy it again."
            )
        return cls(path, entries)

    def numbers(self, key: str, count: int | None = 1, default: float | None = None) -> list[float]:
        if key not in self.entries and default is not None:
            return [default] * (count or 1)
        try:
            values = [float(part) for part in self.entries[key].rstrip(", ").split(",")]
        except (KeyError, ValueError):
            values = []
        if (
            not values
            or len(values) != (count or len(values))
            or not all(abs(value) < 1e15 for value in values)
        ):
            raise DataError(
                f"{self.path} must give {key} as {count or 'some'} number{'s' * (count != 1)}. "
                "Use the input file of the permeability run."
            )
        return values
