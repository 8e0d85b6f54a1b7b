"""A synthetic earth round one well, and what logging tools and a far-angle stack would record of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from fedrock.porosity.seismic import rockphysics
from fedrock.porosity.seismic.rockphysics import Elastic, Values

FACIES = np.array(["shale", "shaly sand", "sand", "cemented sand"])
_POROSITY = np.array([0.06, 0.16, 0.26, 0.09])
_POROSITY_SPREAD = np.array([0.015, 0.035, 0.045, 0.025])
_CLAY = np.array([0.65, 0.3, 0.08, 0.08])
_CALCITE = np.array([0.05, 0.03, 0.02, 0.3])
# Quartz, clay and calcite.
_BULK, _SHEAR, _GRAIN = np.array([[37.0, 25.0, 70.0], [44.0, 12.0, 30.0], [2.65, 2.6, 2.71]])
# Brine, oil and gas.
_FLUID_BULK, _FLUID_DENSITY, _HYDROGEN = np.array([[2.8, 1.0, 0.1], [1.03, 0.8, 0.2], [1.0, 0.95, 0.35]])

BED_METRES = 16.0
FAR_ANGLE = 30.0
OVERBURDEN_VELOCITY = 2.2  # km/s


@dataclass(frozen=True)
class Basin:
    """What differs between institutions: their rocks, their boreholes and their seismic."""

    facies: tuple[float, float, float, float] = (0.35, 0.2, 0.33, 0.12)  # The share of each of FACIES.
    porosity_shift: float = 0.0  # Added to the sands' porosity.
    fluids: tuple[float, float, float] = (0.7, 0.2, 0.1)  # The share of sands with brine, oil and gas.
    washouts: float = 0.4  # The share of the hole that has caved, which spoils the pad tools.
    hertz: float = 55.0  # The top of the seismic's flat band.
    noise: float = 0.3  # Of the seismic, relative to its signal.


@dataclass(frozen=True)
class Earth:
    """Properties on a grid [depth, trace]. The well stands at the middle trace."""

    depths: Values  # Metres below sea level, at the well.
    facies: NDArray[np.int64]
    porosity: Values
    clay: Values
    saturation: Values
    hydrogen: Values  # The pore fluid's hydrogen index.
    elastic: Elastic
    times: Values  # Two-way, in ms.

    @property
    def well(self) -> int:
        return len(self.porosity[0]) // 2


def deposit(basin: Basin, depths: Values, traces: int, rng: np.random.Generator) -> Earth:
    step, shape = depths[1] - depths[0], (len(depths), traces)
    thickness = rng.gamma(2.0, BED_METRES / 2, len(depths))
    bed = np.searchsorted(np.cumsum(thickness), depths - depths[0])
    beds = bed[-1] + 1

    def by_bed() -> Values:
        return np.asarray(_smooth(rng, (beds, traces), (0, 12))[bed])

    kind = rng.choice(len(FACIES), beds, p=basin.facies)[bed, None]
    fluid = np.where(np.isin(kind, (1, 2)), rng.choice(3, beds, p=basin.fluids)[bed, None], 0)
    texture = 0.9 * by_bed() + 0.45 * _smooth(rng, shape, (3 / step, 8))
    porosity = _POROSITY[kind] + _POROSITY_SPREAD[kind] * texture + basin.porosity_shift * (kind > 0)
    porosity = gaussian_filter1d(porosity.clip(0.01, 0.37), 1 / step, axis=0)
    clay = (_CLAY[kind] + 0.07 * by_bed()).clip(0, 0.85)
    calcite = (_CALCITE[kind] * (1 + 0.3 * by_bed())).clip(0, 1 - clay)
    minerals = np.stack([1 - clay - calcite, clay, calcite], axis=-1)
    saturation = np.where(fluid > 0, (0.35 + 0.12 * by_bed()).clip(0.1, 1), 1.0)

    def pore(values: Values) -> Values:
        return np.asarray(saturation * values[0] + (1 - saturation) * values[fluid])

    # Heavy minerals and kerogen move the grain density, and pore shape the frame, unseen by any log.
    density = (1 - porosity) * (minerals @ _GRAIN + 0.07 * by_bed()) + porosity * pore(_FLUID_DENSITY)
    frame = rockphysics.frame(porosity, (1.4 + 0.8 * clay) * np.exp(0.15 * by_bed()))
    mineral, shear = rockphysics.hill(minerals, _BULK), rockphysics.hill(minerals, _SHEAR) * frame
    mixed = rockphysics.wood(saturation, _FLUID_BULK[0], _FLUID_BULK[fluid])
    bulk = rockphysics.gassmann(mineral * frame, mineral, mixed, porosity)
    elastic = Elastic(np.sqrt((bulk + 4 * shear / 3) / density), np.sqrt(shear / density), density)

    structure = 6 * _smooth(rng, (traces,), (14,))
    top = 2 * depths[0] / OVERBURDEN_VELOCITY + structure - structure[traces // 2]
    times = top + np.cumsum(2 * step / elastic.vp, axis=0)
    return Earth(depths, kind[:, 0], porosity, clay, saturation, pore(_HYDROGEN), elastic, times)


def log(earth: Earth, basin: Basin, rng: np.random.Generator) -> dict[str, Values]:
    """The curves of the well. In a washout the pad and sonic tools read mud as if it were porosity."""
    count, step, well = len(earth.depths), earth.depths[1] - earth.depths[0], earth.well
    porosity, clay = earth.porosity[:, well], earth.clay[:, well]

    def error(size: float, metres: float = 8.0) -> Values:
        return size * (_smooth(rng, (count,), (metres / step,)) + 0.4 * rng.standard_normal(count))

    caving = _smooth(rng, (count,), (20 / step,))
    washout = np.tanh(3 * (caving - np.quantile(caving, 1 - basin.washouts)).clip(0))
    mud = washout * (0.12 + error(0.12))
    conductivity = porosity**2 * earth.saturation[:, well] ** 2 / 0.06 + clay / 2.5
    return {
        "GR": (25 + 130 * clay + error(32)).clip(3),
        "CALI": 8.5 + 4 * washout + error(0.1),
        "DEN": earth.elastic.density[:, well] - 1.6 * mud + error(0.05),
        "NEU": porosity * earth.hydrogen[:, well] + 0.25 * clay + mud + error(0.045),
        "DTC": 304.8 / earth.elastic.vp[:, well] * np.exp(2 * mud + error(0.1)),
        "RDEP": np.exp(error(0.7)) / conductivity,
        "YM": earth.elastic.youngs_modulus[:, well] * np.exp(-4 * mud + error(0.3)),
        "PHIF": porosity,
    }


def shoot(earth: Earth, basin: Basin, times: Values, rng: np.random.Generator) -> Values:
    """The far-angle stack [time, trace]: reflectivity convolved with a wavelet, plus noise in its band."""
    from scipy.signal import fftconvolve

    fine = 4  # Reflections are placed on a finer grid than the record's, so that thin beds tune.
    tick = (times[1] - times[0]) / fine
    reflectivity = rockphysics.aki_richards(earth.elastic, FAR_ANGLE)
    spikes = np.zeros((len(times) * fine, reflectivity.shape[1]))
    ticks = np.rint((earth.times[:-1] - times[0]) / tick).astype(int)
    np.add.at(spikes, (ticks, np.arange(spikes.shape[1])), reflectivity)
    wavelet = rockphysics.ormsby(tick * np.arange(-250, 251), (2, 6, basin.hertz, 1.4 * basin.hertz))[:, None]
    noise = _smooth(rng, spikes.shape, (0, 0.6))
    signal, noise = (fftconvolve(values, wavelet, "same", axes=0)[::fine] for values in (spikes, noise))
    return np.asarray(signal + basin.noise * noise * signal.std() / noise.std())


def _smooth(rng: np.random.Generator, shape: tuple[int, ...], lengths: tuple[float, ...]) -> Values:
    """A Gaussian random field of unit variance."""
    margins = [int(3 * length) for length in lengths]
    field = rng.standard_normal([size + 2 * margin for size, margin in zip(shape, margins, strict=True)])
    inner = tuple(slice(margin, margin + size) for size, margin in zip(shape, margins, strict=True))
    scale = np.prod([np.sqrt(2 * np.sqrt(np.pi) * length) for length in lengths if length])
    return np.asarray(gaussian_filter(field, lengths)[inner] * scale)
