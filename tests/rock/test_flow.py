import csv

import numpy as np
import pytest

from fedrock.errors import DataError
from fedrock.rock import fields, lattice, results
from fedrock.rock.flow import solve
from fedrock.rock.gates import Conditions
from fedrock.rock.volumes import read_volume, write_sample

PERIODIC = Conditions(sides="periodic")


def permeability(*arguments, **options):
    return solve(*arguments, threads=1, **options).record.permeability


@pytest.mark.parametrize("width", [1, 4, 15])
def test_a_slit_has_the_lattices_exact_permeability(width):
    slit = np.pad(np.ones((6, width, 3), bool), ((0, 0), (1, 0), (0, 0)))
    assert permeability(slit, PERIODIC) / slit.mean() == pytest.approx((width**2 + 0.5) / 12, rel=1e-3)


def test_a_square_duct_has_its_analytic_permeability():
    assert permeability(np.ones((4, 32, 32), bool)) == pytest.approx(0.03514425 * 32**2 * 1.0009, rel=1e-3)


@pytest.mark.parametrize(("solid", "drag"), [(0.125, 4.292), (0.216, 7.442), (0.343, 15.4), (0.45, 28.1)])
def test_cubic_sphere_arrays_agree_with_zick_and_homsy(solid, drag):
    radius = 32 * (3 * solid / (4 * np.pi)) ** (1 / 3)
    pore = ((np.indices((32, 32, 32)) - 15.5) ** 2).sum(0) > radius**2
    assert permeability(pore, PERIODIC) == pytest.approx(32**3 / (6 * np.pi * radius * drag), rel=0.053)


@pytest.mark.parametrize(("corner", "expected"), [(0, 0.02779), (100, 0.07780)])
def test_berea_crops_have_the_reference_permeability(berea, corner, expected):
    assert permeability(berea[(slice(corner, corner + 64),) * 3]) == pytest.approx(expected, rel=1e-3)


def test_berea_is_near_its_published_permeability(berea, real_data):
    with (real_data / "rocks/berea_128_permeability.csv").open() as file:
        published = float(next(csv.DictReader(file))["kx_m2"]) / 4e-12
    assert permeability(berea[:128, :128, :128], Conditions(axis=2)) == pytest.approx(published, rel=0.25)


def test_the_default_stop_is_within_its_tolerance_of_the_steady_state(pore):
    assert permeability(pore) == pytest.approx(permeability(pore, tolerance=1e-5), rel=1e-3)


@pytest.mark.parametrize("axis", [1, 2])
def test_another_axis_gives_the_turned_field(pore, axis):
    straight, order = solve(pore), np.moveaxis(np.zeros((0, 1, 2)), 0, axis).shape
    turned = solve(np.moveaxis(pore, 0, axis), Conditions(axis=axis))
    for component, original in enumerate(order):
        assert np.array_equal(turned.velocity(component), np.moveaxis(straight.velocity(original), 0, axis))
    assert turned.velocity().mean() == pytest.approx(turned.record.permeability, rel=1e-5)


def test_flow_follows_a_slanting_channel():
    z, y, _ = np.indices((16, 24, 6))
    field = solve(np.abs(y - z - 4) < 3)
    assert field.velocity(1)[6:10].sum() == pytest.approx(field.velocity(0)[6:10].sum(), rel=0.02)
    assert field.velocity(2).sum() == pytest.approx(0, abs=1e-2)


def test_threads_do_not_change_a_bit(pore, monkeypatch):
    monkeypatch.setattr(lattice, "_MIN_BLOCKS_A_THREAD", 1)
    assert np.array_equal(solve(pore, threads=3).velocity(), solve(pore, threads=1).velocity())


def test_isolated_pores_carry_nothing_but_are_recorded(pore):
    kept, removed = solve(pore, Conditions(remove_isolated=False)), solve(pore)
    assert kept.record.permeability == pytest.approx(removed.record.permeability, rel=0.01)
    assert np.array_equal(kept.fluid, pore)
    assert removed.fluid.sum() < pore.sum()


def test_a_blocked_sample_has_no_flow_and_an_unsettled_one_is_an_error(pore, tmp_path):
    with pytest.raises(DataError, match="did not converge in 100 steps"):
        results.permeability(write_sample(tmp_path / "a", pore), max_steps=100)
    assert not list(tmp_path.rglob("*.safetensors"))
    pore[10] = False
    blocked = results.permeability(write_sample(tmp_path / "b", pore))
    assert (blocked.percolates, blocked.permeability) == (False, 0)
    assert not fields.read_field(read_volume(tmp_path / "b")).velocity().any()


def test_a_field_is_stored_beside_its_image_with_physical_units(pore, tmp_path):
    image = write_sample(tmp_path / "a", pore, 2.0)
    row = results.permeability(image)
    assert row.permeability_m2 == pytest.approx(row.permeability * 4e-12, abs=0)
    assert row.permeability_md == pytest.approx(row.permeability_m2 / 9.869233e-16)
    stored, solved = fields.read_field(read_volume(image)), solve(pore)
    assert stored.record == solved.record
    assert all(np.array_equal(stored.velocity(axis), solved.velocity(axis)) for axis in range(3))


def test_a_field_is_reused_only_while_it_answers_the_question(pore, tmp_path):
    image = write_sample(tmp_path / "a", pore)
    first = results.permeability(image)
    assert results.permeability(image, max_steps=1) == first
    for change in ({"force": True}, {"conditions": PERIODIC}, {"tolerance": 1e-4}):
        with pytest.raises(DataError, match="did not converge"):
            results.permeability(image, max_steps=1, **change)
    write_sample(tmp_path / "a", pore[:, 2:])
    with pytest.raises(DataError, match=r"made for another image.*rock flow"):
        fields.read_field(read_volume(image))
    assert results.permeability(image).permeability != first.permeability
    first.field.write_bytes(first.field.read_bytes()[:-9])
    with pytest.raises(DataError, match="damaged"):
        fields.read_field(read_volume(image))
