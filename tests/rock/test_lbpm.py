import contextlib
import re

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedrock.errors import DataError
from fedrock.rock import fields, results
from fedrock.rock.flow import solve
from fedrock.rock.gates import Conditions
from fedrock.rock.lbpm import crossover_saturation, read_drainage, read_velocity
from fedrock.rock.lbpm_input import Database, write_input
from fedrock.rock.volumes import Volume, read_volume, write_sample

STUDY = Conditions(sides="periodic")
DRAINAGE = "sw radius\n0.9 5.0\n0.6 4.0\n0.2 2.0\n"
fuzz = settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])


def simulate(folder, grid=(1, 1, 1)):
    """Stand in for LBPM: read only its input files, and write the flow in its layout and units."""
    nx, ny, nz = map(int, re.search(r"N = (\d+), (\d+), (\d+)", (folder / "input.db").read_text()).groups())
    fluid = np.fromfile(folder / "sample.raw", np.int8).reshape(nz, ny, nx) > 0
    field = solve(fluid, Conditions(sides="periodic", remove_isolated=False))
    gradient, viscosity = (1.001 - 0.999) / (3 * (nz - 1)), (1.0 - 0.5) / 3
    (folder / "vis3000").mkdir()
    (folder / "vis900").mkdir()
    for rank, corner in enumerate(np.ndindex(grid)):
        box = tuple(
            slice(at * n // k, (at + 1) * n // k) for at, n, k in zip(corner, fluid.shape, grid, strict=True)
        )
        with h5py.File(folder / f"vis3000/{rank:05d}.h5", "w") as file:
            group = file.create_group(f"domain_{rank:05d}")
            group["rankinfo"] = [rank, *grid[::-1]]
            for axis, name in enumerate("zyx"):
                group[f"Velocity_{name}"] = field.velocity(axis)[box].astype(float) * gradient / viscosity


@pytest.fixture
def volume(pore, tmp_path):
    return read_volume(write_sample(tmp_path / "0_000_24", pore))


@pytest.fixture
def run(volume):
    simulate(folder := write_input(volume, STUDY), (2, 1, 1))
    return folder


def test_the_input_has_the_studys_settings(volume):
    database = Database.read(write_input(volume, STUDY, ranks=4) / "input.db")
    expected = {
        "Domain.N": [28, 24, 20],
        "Domain.n": [28, 24, 5],
        "Domain.nproc": [1, 1, 4],
        "Domain.BC": [3],
        "Domain.WriteValues": [0, 1],
        "MRT.timestepMax": [100_000],
        "MRT.tau": [1],
        "MRT.tolerance": [1e-5],
    }
    assert {key: database.numbers(key, len(values)) for key, values in expected.items()} == expected
    assert database.entries["Visualization.format"] == '"hdf5"'


@pytest.mark.parametrize(
    ("conditions", "grid"),
    [
        (STUDY, (1, 1, 1)),
        (STUDY, (2, 3, 4)),
        (Conditions(axis=2, sides="periodic", remove_isolated=False), (2, 2, 1)),
        (Conditions(axis=1, sides="wall"), (3, 1, 1)),
    ],
)
def test_an_imported_field_is_the_one_solved_here(volume, conditions, grid):
    simulate(write_input(volume, conditions), grid)
    fields.write_field(volume.path, read_velocity(volume, conditions.axis))
    imported, own = fields.read_field(volume, conditions.axis), solve(volume, conditions)
    assert (imported.record.solver, imported.record.conditions, imported.record.steps) == (
        "lbpm",
        conditions,
        3000,
    )
    assert imported.record.permeability == pytest.approx(own.record.permeability, rel=2e-3)
    for axis in range(3):
        np.testing.assert_allclose(
            imported.velocity(axis), own.velocity(axis), atol=5e-3 * own.velocity().max()
        )


def test_the_solver_keeps_an_imported_field_unless_forced(volume, run):
    fields.write_field(volume.path, read_velocity(volume))
    assert results.permeability(volume.path, conditions=STUDY).solver == "lbpm"
    with pytest.raises(DataError, match="--force"):
        results.permeability(volume.path)
    assert results.permeability(volume.path, force=True).solver == "fedrock"


@pytest.mark.parametrize("keep_raw", [True, False])
def test_a_run_on_other_pores_is_refused(volume, run, keep_raw):
    if not keep_raw:
        (run / "sample.raw").unlink()
    assert read_velocity(volume).record.conditions == STUDY
    for other in (~volume.pore, volume.pore[::-1], volume.pore | np.roll(volume.pore, 1, 0)):
        with pytest.raises(DataError, match="not of the pores"):
            read_velocity(Volume(volume.path, other, None))


def test_a_missing_rank_and_a_diverged_run_are_refused(volume, run):
    with h5py.File(run / "vis3000/00001.h5", "r+") as file:
        velocity = file["domain_00001/Velocity_z"]
        velocity[...] = np.where(velocity[...] != 0, np.nan, 0)
    with pytest.raises(DataError, match="diverged"):
        read_velocity(volume)
    (run / "vis3000/00001.h5").unlink()
    with pytest.raises(DataError, match="one from each of 2"):
        read_velocity(volume)


def test_comments_and_layout_do_not_change_a_database(tmp_path):
    text = '\ufeff// x = 1\nDomain\n{\n Filename = "a//{b}.raw" // N = 9\n N=1,2, 3, \n}\nMRT { tau = 0.7 }'
    (tmp_path / "input.db").write_text(text, encoding="utf-8", newline="\r\n")
    database = Database.read(tmp_path / "input.db")
    assert database.entries == {"Domain.Filename": '"a//{b}.raw"', "Domain.N": "1,2, 3,", "MRT.tau": "0.7"}
    assert database.numbers("Domain.N", 3) == [1, 2, 3]


def test_real_lbpm_files_are_read(real_data):
    assert Database.read(real_data / "lbpm/castle_input.db").numbers("Domain.N", 3) == [512] * 3
    assert crossover_saturation(read_drainage(real_data / "lbpm/lrc32_morphdrain.csv")) == pytest.approx(
        0.16653, abs=1e-5
    )
    assert crossover_saturation(read_drainage(real_data / "lbpm/beadpack_morphdrain.csv")) is None


@pytest.mark.parametrize("text", [DRAINAGE, "Radius;SW\r\n2,0;0,2\r\n\r\n4,0;0,6\r\n5,0;0,9\r\n"])
def test_a_drainage_table_is_interpolated_at_three_voxels(text, tmp_path):
    (tmp_path / "morphdrain.csv").write_text(text)
    assert crossover_saturation(read_drainage(tmp_path / "morphdrain.csv")) == pytest.approx(0.4)


PIECES = st.binary(max_size=4) | st.sampled_from(
    [b"{", b"}", b'"', b"//", b"=", b",", b"\n", b"-", b"0", b"nan", b"1e999", b"1e-320", b"9" * 400, b"\0"]
)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 6), PIECES), min_size=1, max_size=3)


def edited(content, edits):
    for position, length, piece in edits:
        at = position * 7919 % (len(content) + 1)
        content = content[:at] + piece + content[at + length :]
    return content


@contextlib.contextmanager
def replaced(path, change):
    original = path.read_bytes()
    path.write_bytes(change(original))
    try:
        with contextlib.suppress(DataError):
            yield
    finally:
        path.write_bytes(original)


@fuzz
@given(EDITS)
def test_a_damaged_database_gives_a_sound_field_or_a_clear_error(volume, run, edits):
    with replaced(run / "input.db", lambda content: edited(content, edits)):
        assert 0 < read_velocity(volume).record.permeability < np.inf


@fuzz
@given(
    st.sampled_from(["Filename", "N", "BC", "tau", "F", "din", "timestepMax"]), st.lists(PIECES, max_size=3)
)
def test_any_value_in_a_database_gives_a_sound_field_or_a_clear_error(volume, run, key, pieces):
    line = f" {key} = ".encode()
    with replaced(
        run / "input.db", lambda content: re.sub(line + b".*", lambda _: line + b",".join(pieces), content)
    ):
        assert 0 < read_velocity(volume).record.permeability < np.inf


@fuzz
@given(
    st.lists(st.integers(-2, 3) | st.just(2**62), min_size=3, max_size=5),
    st.sampled_from([(10, 24, 28), (28, 24, 10), (12, 26, 30), (10**5,) * 3, (0,), ()]),
    st.sampled_from(["f8", "i1", "S3"]),
)
def test_a_rank_that_does_not_fit_is_refused(volume, run, rankinfo, shape, dtype):
    with h5py.File(run / "vis3000/00001.h5", "w") as file:
        file["domain_00001/rankinfo"] = rankinfo
        file.create_dataset("domain_00001/Velocity_z", shape, dtype)
    with pytest.raises(DataError, match=re.escape(str(run))):
        read_velocity(volume)


@fuzz
@given(EDITS)
def test_a_damaged_drainage_table_gives_a_sound_curve_or_a_clear_error(tmp_path, edits):
    (path := tmp_path / "morphdrain.csv").write_text(DRAINAGE)
    with replaced(path, lambda content: edited(content, edits)):
        curve = read_drainage(path)
        assert all(0 <= value <= 1 for value in (*curve.saturation, crossover_saturation(curve) or 0))
        assert all(0 < radius < np.inf for radius in curve.radii)
