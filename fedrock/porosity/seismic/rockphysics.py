"""From porosity, minerals and fluid to elastic properties and reflections, in GPa and g/cm³."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

CRITICAL_POROSITY = 0.42


@dataclass(frozen=True)
class Elastic:
    vp: Values  # km/s
    vs: Values
    density: Values

    @property
    def youngs_modulus(self) -> Values:
        return self.density * self.vs**2 * (3 * self.vp**2 - 4 * self.vs**2) / (self.vp**2 - self.vs**2)


def hill(fractions: Values, moduli: Values) -> Values:
    """The mean of the Voigt and Reuss averages over the last axis."""
    return (fractions @ moduli + 1 / (fractions @ (1 / moduli))) / 2


def wood(saturation: Values, brine: float, hydrocarbon: Values) -> Values:
    """The bulk modulus of finely mixed pore fluids."""
    return 1 / (saturation / brine + (1 - saturation) / hydrocarbon)


def gassmann(dry: Values, mineral: Values, fluid: Values, porosity: Values) -> Values:
    """The bulk modulus of a dry frame once its pores hold a fluid."""
    compliance = porosity / fluid + (1 - porosity) / mineral - dry / mineral**2
    return dry + (1 - dry / mineral) ** 2 / compliance


def frame(porosity: Values, softness: Values) -> Values:
    """The dry frame's moduli over the mineral's: Nur's critical-porosity line, bent down by `softness`."""
    return (1 - porosity / CRITICAL_POROSITY) ** softness


def aki_richards(rock: Elastic, degrees: float) -> Values:
    """The P-wave reflection coefficient at each interface along the first axis."""

    def mean(values: Values) -> Values:
        return (values[1:] + values[:-1]) / 2

    vp, vs, density = (np.diff(values, axis=0) / mean(values) for values in (rock.vp, rock.vs, rock.density))
    angle = np.radians(degrees)
    shear = 4 * (mean(rock.vs) / mean(rock.vp) * np.sin(angle)) ** 2
    return np.asarray((1 - shear) * density / 2 + vp / (2 * np.cos(angle) ** 2) - shear * vs)


def ormsby(times_ms: Values, corners: tuple[float, float, float, float]) -> Values:
    """The zero-phase wavelet whose spectrum is the trapezium with these corners, in Hz. Its peak is 1."""
    f1, f2, f3, f4 = corners
    s1, s2, s3, s4 = ((f * np.sinc(f * times_ms / 1000)) ** 2 for f in corners)
    return np.asarray(((s4 - s3) / (f4 - f3) - (s2 - s1) / (f2 - f1)) / (f4 + f3 - f2 - f1))
