import shlex
import shutil

import numpy as np
import pytest

from fedrock.errors import DataError
from fedrock.rock.fields import field_path
from fedrock.rock.volumes import write_sample
from tests.harness import invoke
from tests.rock.permeability.rocks import blobs, make_task, sealed, solved, worker

ALL_TRAIN = {"training.validation": 0}


def test_samples_that_fail_a_gate_are_left_out_by_name_and_need_no_field(tmp_path):
    solved(tmp_path / "good", blobs())
    write_sample(tmp_path / "sealed", sealed())
    thin = np.zeros((8, 8, 8), bool)
    thin[:, 2:4, 2:4] = True
    write_sample(tmp_path / "thin", thin)
    check = worker(make_task(**ALL_TRAIN), tmp_path).check()
    assert check.counts == {"records": 1}
    assert "sealed.tif (does not percolate)" in check.notes[1]
    assert "thin.tif (porosity 0.0625 is below 0.1)" in check.notes[2]


def test_the_studys_gate_rejects_unresolved_rock_and_says_why(sites):
    with pytest.raises(DataError, match=r"No sample passes.*crossover saturation"):
        worker(make_task("sca2024"), sites["a"], subset=np.arange(3)).check()


def test_a_copied_sample_is_one_record(tmp_path):
    solved(tmp_path / "one" / "0_000_16", blobs())
    shutil.copytree(tmp_path / "one", tmp_path / "backup")
    assert worker(make_task(**ALL_TRAIN), tmp_path).check().counts == {"records": 1}


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (None, "has no velocity field"),
        ({"axis": 1}, "has no velocity field along axis 0"),
        ({"sides": "periodic"}, "`sides: periodic`, but the plan has wall"),
        ({"remove_isolated": False}, "`remove_isolated: false`, but the plan has true"),
    ],
)
def test_a_field_that_differs_from_the_plan_is_found_and_the_given_command_mends_it(tmp_path, made, cause):
    data = tmp_path / "my rocks"
    solved(data / "right", blobs(seed=1))
    image = solved(data / "wrong", blobs(), **made or {})
    if made is None:
        field_path(image).unlink()
    with pytest.raises(DataError, match=f"wrong.tif.*{cause}") as caught:
        worker(make_task(), data).check()
    assert "right.tif" not in str(caught.value)
    invoke(*shlex.split(str(caught.value).rpartition("with: fedrock ")[2]))
    assert worker(make_task(**ALL_TRAIN), data).check().counts == {"records": 2}


def test_many_bad_samples_give_a_short_message(tmp_path):
    for number in range(9):
        write_sample(tmp_path / f"rock{number}", blobs(8, number))
    with pytest.raises(DataError, match="9 of the 9 samples") as caught:
        worker(make_task(), tmp_path).check()
    assert len(str(caught.value).splitlines()) == 7


def test_the_catalogue_follows_the_paths_and_the_subset(sites, trained):
    task = make_task(**{"training.validation": 0.3})
    both = worker(task, sites["b"], sites["a"])
    catalogue = both.catalogue()
    assert catalogue.groups.tolist() == ["b/1"] * 16 + ["a/0"] * 16
    assert (catalogue.labels == both.predict(trained, labelled=True).truth).all()
    assert both.check().counts["records"] == (~catalogue.held_out).sum() < 32
    chosen = np.arange(1, 32, 3)
    part = worker(task, sites["b"], sites["a"], subset=chosen).catalogue()
    assert (part.labels == catalogue.labels[chosen]).all() and (
        part.held_out == catalogue.held_out[chosen]
    ).all()
