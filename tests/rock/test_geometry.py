import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number

from fedrock.errors import DataError
from fedrock.rock import characterize as module
from fedrock.rock.characterize import characterize, characterize_cached, gate_failures
from fedrock.rock.clusters import percolates, remove_isolated
from fedrock.rock.distance import squared_distance
from fedrock.rock.drainage import Drainage
from fedrock.rock.gates import STUDY_GATES, Gates
from fedrock.rock.generate import KINDS, generate
from fedrock.rock.heterogeneity import heterogeneity
from fedrock.rock.minkowski import functionals
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume, write_sample

AXES = st.integers(0, 2)


@st.composite
def rocks(draw):
    """Rough and smooth pore spaces, with rows on both sides of a whole number of words."""
    shape = (
        draw(st.integers(1, 14)),
        draw(st.integers(1, 14)),
        draw(st.sampled_from([5, 63, 64, 65, 128, 131])),
    )
    noise = np.random.default_rng(draw(st.integers(0, 1000))).random(shape)
    relief = ndimage.gaussian_filter(noise, draw(st.sampled_from([0, 1, 3])))
    return relief > np.quantile(relief, draw(st.sampled_from([0.02, 0.3, 0.6, 0.8])))


def face_labels(labels, axis, index):
    return np.setdiff1d(labels.take(index, axis), [0])


@given(rocks())
def test_euler_characteristic_is_scikit_images(pore):
    found = functionals(pore)
    assert (found.euler_characteristic, found.volume) == (euler_number(pore, connectivity=1), pore.sum())


def test_a_ball_has_its_area_and_curvature():
    z, y, x = np.ogrid[-32:33, -32:33, -32:33]
    found = functionals(z**2 + y**2 + x**2 <= 30**2)
    assert found.surface_area == pytest.approx(4 * np.pi * 30**2, rel=0.002)
    assert found.mean_curvature == pytest.approx(4 * np.pi * 30, rel=0.004)
    assert found.euler_characteristic == 1


def test_a_torus_has_its_area_and_curvature():
    z, y, x = np.ogrid[-12:13, -42:43, -42:43]
    found = functionals((np.hypot(y, x) - 30) ** 2 + z**2 < 10.3**2)
    assert found.surface_area == pytest.approx(4 * np.pi**2 * 30 * 10.3, rel=0.01)
    assert found.mean_curvature == pytest.approx(2 * np.pi**2 * 30, rel=0.03)
    assert found.euler_characteristic == 0


@given(rocks(), st.integers(1, 3))
def test_distances_are_scipys(pore, threads):
    assert np.array_equal(squared_distance(pore, threads), np.rint(ndimage.distance_transform_edt(pore) ** 2))


@given(rocks(), AXES)
def test_only_pores_joined_to_both_ends_are_kept(pore, axis):
    labels, _ = ndimage.label(pore)
    kept = np.isin(labels, np.intersect1d(face_labels(labels, axis, 0), face_labels(labels, axis, -1)))
    assert np.array_equal(remove_isolated(pore, axis), kept)
    assert percolates(pore, axis) == kept.any()


@given(rocks(), AXES, st.integers(1, 4))
def test_with_periodic_sides_it_does_not_matter_where_the_sides_are(pore, axis, shift):
    sides = tuple({0, 1, 2} - {axis})
    moved = remove_isolated(np.roll(pore, shift, sides), axis, periodic=True)
    assert np.array_equal(moved, np.roll(remove_isolated(pore, axis, periodic=True), shift, sides))


@given(rocks(), AXES, st.booleans())
def test_drainage_is_the_plain_opening_by_balls(pore, axis, inlet):
    distance, drainage = ndimage.distance_transform_edt(pore), Drainage(pore, axis=axis, inlet=inlet)
    for radius in (0.6, 1, 1.5, 2.3, 3, 0.8 * distance.max()):
        centres = distance > radius + (0 if inlet else 0.5)
        if inlet:
            labels, _ = ndimage.label(centres)
            centres = np.isin(labels, face_labels(labels, axis, 0))
        invaded = pore & centres.any() & (ndimage.distance_transform_edt(~centres) <= radius + (not inlet))
        count = (
            invaded.sum() if inlet else np.sort(np.bincount(ndimage.label(invaded)[0][invaded]))[-2:].sum()
        )
        assert drainage.saturation(radius) == pytest.approx(1 - count / pore.sum())


def test_the_curve_ends_at_the_first_low_saturation_on_any_number_of_threads(pore):
    curve = Drainage(pore).curve()
    assert curve.saturation[-1] <= 0.1 < min(curve.saturation[:-1])
    assert np.allclose(np.diff(np.log(curve.radii)), np.log(0.95))
    assert characterize(pore, threads=4) == characterize(pore)


def test_window_variance_is_that_over_every_window(pore):
    found = heterogeneity(pore, 2.5)
    assert found.radii == (2, 4, 6, 8)
    for radius, variance in zip(found.radii, found.variance, strict=True):
        windows = ndimage.uniform_filter(pore.astype(float), 2 * radius + 1)[(slice(radius, -radius),) * 3]
        assert variance == pytest.approx(windows.var())
    assert heterogeneity(pore, 10).kind is None


def test_a_rock_with_a_tight_half_is_heterogeneous():
    even = generate("blobs", 96, porosity=0.35, feature_size=6)
    uneven = np.concatenate([even[:48], generate("blobs", (48, 96, 96), porosity=0.02, feature_size=6)])
    assert [characterize(rock).heterogeneity.kind for rock in (even, uneven)] == [
        "homogeneous",
        "heterogeneous",
    ]


def test_berea_has_the_reference_values(berea):
    crop = berea[:256, :256, :256]
    found = characterize(crop)
    assert (found.volume, found.euler_characteristic, found.heterogeneity.score) == (3_452_308, -1003, 0)
    assert found.surface_area == pytest.approx(1_490_638.93, abs=0.01)
    assert found.mean_curvature == pytest.approx(128_760.949, abs=0.001)
    assert found.max_inscribed_radius == pytest.approx(13.4907, abs=1e-4)
    assert found.crossover_saturation == pytest.approx(0.92825, abs=1e-5)
    assert Drainage(crop, inlet=False).saturation(3) == pytest.approx(0.85, abs=0.005)


@pytest.mark.parametrize(
    ("name", "inlet", "lbpm"), [("ketton.zip", 0.961, 0.91), ("374_01_256_1_bin.mat", 0.087, 0.08)]
)
def test_other_public_rocks_cross_over_at_the_reference_values(real_data, name, inlet, lbpm):
    pore = read_volume(real_data / "rocks" / name, RockSection(pore_label=0)).pore
    assert Drainage(pore).saturation(3) == pytest.approx(inlet, abs=0.0005)
    assert Drainage(pore, inlet=False).saturation(3) == pytest.approx(lbpm, abs=0.005)


def test_a_failed_gate_says_why():
    tube = np.zeros((12, 16, 16), bool)
    tube[:, 4:12, 4:12] = True
    assert gate_failures(tube, STUDY_GATES) == []
    assert gate_failures(tube, Gates(min_porosity=0.3, max_crossover_saturation=0.4), axis=1) == [
        "porosity 0.25 is below 0.3",
        "does not percolate",
        "crossover saturation 1 is not below 0.4",
    ]


def test_solid_rock_is_described_but_empty_space_and_labels_are_refused():
    found = characterize(np.zeros((5, 5, 5), bool))
    assert (found.porosity, found.percolates, found.drainage.radii) == (0, False, ())
    with pytest.raises(DataError, match="no solid"):
        characterize(np.ones((5, 5, 5), bool))
    with pytest.raises(DataError, match="image == pore_label"):
        characterize(np.full((5, 5, 5), 255))


def test_the_cache_goes_by_content_and_settings_and_survives_damage(pore, tmp_path, cache, monkeypatch):
    first, copy = (read_volume(write_sample(tmp_path / name, pore)) for name in "ab")
    calls = []
    monkeypatch.setattr(module, "characterize", lambda *a, **k: calls.append(k) or characterize(*a, **k))
    assert characterize_cached(first) == characterize_cached(copy) == characterize(pore)
    assert len(calls) == 1
    assert characterize_cached(copy, inlet=False, axis=2) == characterize(pore, inlet=False, axis=2)
    for entry in cache.rglob("*.json"):
        entry.write_text("{")
    assert characterize_cached(first) == characterize(pore)
    assert len(calls) == 3


@pytest.mark.parametrize("kind", KINDS)
def test_generated_rock_has_its_porosity_percolates_and_follows_its_seed(kind):
    rock = generate(kind, (24, 32, 40), porosity=0.3, seed=5)
    assert (rock.shape, rock.mean()) == ((24, 32, 40), pytest.approx(0.3, abs=0.002))
    assert percolates(rock)
    assert np.array_equal(rock, generate(kind, rock.shape, porosity=0.3, seed=5))
    assert not np.array_equal(rock, generate(kind, rock.shape, porosity=0.3, seed=6))
