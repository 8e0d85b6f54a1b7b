from pathlib import Path

import numpy as np
import pytest

from fedrock.errors import DataError
from fedrock.porosity.seismic import ties


def written(tmp_path, text):
    path = tmp_path / "well.txt"
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "0\t0\n1000\t1.0\n2000  2.0\n",
        "0 0\n1000 1000\n2000 2000\n",
        "2000,2.0\n1000,1.0\n1000,1.0\n0,0\n",
        "Checkshots of A-1\n\nTWT (s);MD (m)\n0;0\n1,0;1000\n2,0;2000\n",
        "md [ft],owt\n0,0\n3280.84,500\n6561.68,1000\n",
        "MD,TWT\n0,0\n1000,-1000\n1500,-999.25\n2000,-2000\n",
        "0 0\n300 1900\n500 500\n1000 1000\n2000 2000\n",
    ],
    ids=["seconds", "ms", "reversed", "semicolons", "feet one-way", "negative", "one wild shot"],
)
def test_checkshots_in_any_usual_form_give_the_same_times(tmp_path, text):
    times = ties.read_checkshots(written(tmp_path, text))(np.array([400.0, 1700.0, 2001.0]))
    assert times == pytest.approx([400, 1700, np.nan], abs=0.1, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0\n1000 30\n", "no velocity"),
        ("0 0\n3281 1\n", r"such as MD \(ft\)"),
        ("0 3\n1000 2\n2000 1\n", "must rise"),
        ("0 0 0\n1000 970 1\n", "Add a row of column names"),
        ("MD (s),TWT\n0,0\n1,1\n", "m or ft"),
    ],
)
def test_unclear_checkshots_are_refused(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        ties.read_checkshots(written(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    ["100\t200  -30  0\n400\t200\t370\t500\n", "MD,Easting,Northing,Z\n500,400,200,-370\n0,100,200,30\n"],
)
def test_a_deviated_track_gives_positions_and_vertical_depths(tmp_path, text):
    track = ties.read_track(written(tmp_path, text))
    assert track.positions(np.array([250.0])).tolist() == [[250, 200]]
    assert track.vertical(np.array([250.0])).tolist() == [170]


@pytest.mark.parametrize("scale", [1, 0.001], ids=["m/s", "km/s"])
@pytest.mark.parametrize("kind", ["interval", "rms", "average"])
def test_each_kind_of_velocity_gives_the_layers_times(kind, scale):
    times = np.arange(0.0, 2004, 4)
    upper, lower = times.clip(1, 1000), (times - 1000).clip(0)
    velocities = {
        "interval": np.where(times <= 1000, 2000.0, 3000.0),
        "rms": np.sqrt((2000**2 * upper + 3000**2 * lower) / (upper + lower)),
        "average": (2000 * upper + 3000 * lower) / (upper + lower),
    }[kind]
    relation = ties.from_velocities(times, velocities * scale, kind, Path("v.sgy"))
    assert relation(np.array([500.0, 1750.0])) == pytest.approx([500, 1500])


@pytest.mark.parametrize(
    ("name", "matches"), [("F02-1_TD.txt", True), ("td f02_1.csv", True), ("F02-1-ST2_TD.txt", False)]
)
def test_a_file_is_matched_to_a_well_by_its_name(name, matches):
    assert (ties.well_key(Path(name).stem) == ties.well_key("F02-1")) == matches


def blocked(depths, values):
    grid = np.arange(0.0, 60, 4)
    gaps = ties.samples_at(ties.missing_depths(depths), grid)
    rows, means = ties.block(ties.samples_at(depths, grid), values, gaps)
    return set(zip(depths[rows].tolist(), means.tolist(), strict=True))


def test_blocking_averages_whole_samples_only():
    depths = np.arange(3.25, 15, 0.5)
    assert blocked(depths, depths) == {(8.25, 8.0), (12.25, 12.0)}


def test_taking_a_depth_sample_away_takes_one_record_at_most_and_changes_none():
    depths = np.delete(np.arange(3.1, 50, 0.3), [40, 41, 90])
    values = np.random.default_rng(0).random(len(depths))
    every = blocked(depths, values)
    fewer = [blocked(np.delete(depths, row), np.delete(values, row)) for row in range(len(depths))]
    assert all(records <= every for records in fewer)
    assert {len(every - records) for records in fewer} == {0, 1}
