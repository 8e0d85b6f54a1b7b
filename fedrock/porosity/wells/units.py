"""The units of logs, as files spell them, and conversion between those of one quantity."""

import re
from dataclasses import dataclass

import numpy as np

from fedrock.boosting.settings import Floats

FOOT = 0.3048


@dataclass(frozen=True)
class Unit:
    quantity: str
    size: float
    inverse: bool = False  # A velocity among slownesses, or a conductivity among resistivities.

    def convert(self, values: Floats, to: "Unit") -> Floats:
        if self.inverse == to.inverse:
            return values * (self.size / to.size)
        with np.errstate(divide="ignore"):
            return 1 / (values * self.size * to.size)


_SPELLINGS = {
    Unit("length", 1): "m meter meters metre metres",
    Unit("length", FOOT): "ft f feet foot",
    Unit("length", 0.0254): "in inch inches ins",
    Unit("length", 0.00254): "01in 1in",
    Unit("length", 0.01): "cm",
    Unit("length", 0.001): "mm",
    Unit("slowness", 1e-6): "us/m usec/m uspm",
    Unit("slowness", 1e-6 / FOOT): "us/ft us/f usec/ft usec/f uspf us/foot",
    Unit("slowness", 1, inverse=True): "m/s m/sec",
    Unit("slowness", 1000, inverse=True): "km/s",
    Unit("slowness", FOOT, inverse=True): "ft/s f/s ft/sec",
    Unit("density", 1000): "g/cm3 g/cc g/c3 gm/cc gr/cc gm/cm3 gcc t/m3",
    Unit("density", 1): "kg/m3 k/m3 k/m",
    Unit("fraction", 1): "v/v v/vdecimal frac fraction dec decimal decp m3/m3 ft3/ft3 cfcf",
    Unit("fraction", 0.01): "% pu percent percnt perc pct",
    Unit("resistivity", 1): "ohmm ohm/m ohmm2/m ωm",
    Unit("resistivity", 1, inverse=True): "s/m mho/m",
    Unit("resistivity", 0.001, inverse=True): "ms/m mmho/m mmho",
    Unit("gamma ray", 1): "api gapi",
    Unit("photoelectric factor", 1): "b/e b/elec barn/e barns/e barns/electron",
    Unit("pressure", 1): "pa",
    Unit("pressure", 1e6): "mpa",
    Unit("pressure", 1e9): "gpa",
    Unit("pressure", 6894.757): "psi",
}
_KNOWN = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_LETTERS = str.maketrans({"\N{GREEK SMALL LETTER MU}": "u", "³": "3", "²": "2"})


def parse(spelling: str) -> Unit:
    """A spelling that is not known is a quantity of its own, and converts only to itself."""
    plain = re.sub(r"[\s._*·^()\[\]-]", "", spelling.casefold().translate(_LETTERS))
    return _KNOWN.get(plain, Unit(plain, 1))


def others(unit: Unit) -> list[Unit]:
    """The other units of the same quantity."""
    return [other for other in _SPELLINGS if other.quantity == unit.quantity and other != unit]


def name(unit: Unit) -> str:
    return _SPELLINGS[unit].split()[0]
