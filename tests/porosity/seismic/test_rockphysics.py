import numpy as np
import pytest

from fedrock.porosity.seismic import earth, rockphysics


def test_gassmann_meets_its_two_limits():
    assert rockphysics.gassmann(0.0, 37.0, 2.8, 0.3) == pytest.approx(1 / (0.3 / 2.8 + 0.7 / 37))
    assert rockphysics.gassmann(9.0, 37.0, 1e-9, 0.3) == pytest.approx(9.0)


def test_normal_incidence_gives_the_impedance_contrast_and_a_gas_sand_brightens_with_angle():
    shale_on_gas = rockphysics.Elastic(*np.array([[2.9, 2.7], [1.3, 1.7], [2.3, 2.1]]))
    near, far = (rockphysics.aki_richards(shale_on_gas, degrees)[0] for degrees in (0, 30))
    assert near == pytest.approx((2.7 * 2.1 - 2.9 * 2.3) / (2.7 * 2.1 + 2.9 * 2.3), rel=0.01)
    assert far < 1.5 * near


def test_the_wavelet_has_the_band_it_was_given():
    spectrum = np.abs(np.fft.rfft(rockphysics.ormsby(np.arange(-500.0, 500), (5, 10, 40, 60))))
    assert spectrum[[2, 15, 35, 50, 70]] / spectrum[25] == pytest.approx([0, 1, 1, 0.5, 0], abs=0.02)


def test_no_log_gives_the_porosity_away():
    random, basin = np.random.default_rng(0), earth.Basin()
    logs = earth.log(earth.deposit(basin, np.arange(1500.0, 6500), 3, random), basin, random)
    porosity = logs.pop("PHIF")
    assert 0.2 < max(np.corrcoef(porosity, curve)[0, 1] ** 2 for curve in logs.values()) < 0.6
