import csv

import h5py
import numpy as np
import pytest
import tifffile

from fedrock.errors import DataError, UsageError
from fedrock.federation.task import Predictions
from fedrock.rock.volumes import write_sample
from tests.rock.permeability.rocks import blobs, make_task, sealed, worker


@pytest.fixture
def unsolved(tmp_path):
    write_sample(tmp_path / "data" / "=open", blobs((12, 14, 16)), 2.0)
    write_sample(tmp_path / "data" / "sealed", sealed())
    write_sample(tmp_path / "data" / "solid", np.zeros((4, 4, 4), bool), 1.0)
    return tmp_path / "data"


def test_the_table_has_a_row_a_sample_with_zero_where_nothing_flows(unsolved, trained, tmp_path):
    worker(make_task(), unsolved).write(trained, tmp_path / "k.csv")
    flowing, shut, solid = csv.DictReader((tmp_path / "k.csv").read_text().splitlines())
    assert flowing["name"] == "'=open" and float(flowing["prediction"]) > 0
    assert float(flowing["prediction_md"]) == pytest.approx(float(flowing["prediction"]) * 4 * 1013.25)
    assert (shut["prediction"], shut["prediction_md"], solid["prediction_md"]) == ("0.0", "", "0.0")


def test_fields_are_written_in_the_images_own_axes(unsolved, trained, tmp_path):
    task = make_task(**{"flow.axis": 2})
    worker(task, unsolved).write(trained, tmp_path / "v.H5")
    worker(task, unsolved / "=open").write(trained, tmp_path / "v.tif")
    with h5py.File(tmp_path / "v.H5") as archive:
        assert [dataset.attrs["name"] for dataset in archive.values()] == ["=open", "sealed", "solid"]
        velocity, permeability = archive["0000"][:], archive["0000"].attrs["prediction"]
        assert not archive["0002"][:].any()
    assert permeability > 0 and velocity.mean((0, 1)) == pytest.approx(permeability, rel=0.15)
    assert not velocity[~blobs((12, 14, 16))].any()
    assert (tifffile.imread(tmp_path / "v.tif") == velocity).all()


@pytest.mark.parametrize(("name", "cause"), [("v.tif", "can hold one field"), ("v.xlsx", "to a .csv")])
def test_an_output_that_cannot_hold_the_result_is_refused(unsolved, trained, tmp_path, name, cause):
    with pytest.raises(UsageError, match=cause):
        worker(make_task(), unsolved).write(trained, tmp_path / name)
    assert not (tmp_path / name).exists()


def test_a_field_never_replaces_an_image(unsolved, trained):
    image = unsolved / "sealed" / "sealed.tif"
    with pytest.raises(UsageError, match="is one of the images"):
        worker(make_task(), image).write(trained, image)


def test_an_image_with_no_solid_is_refused(trained, tmp_path):
    write_sample(tmp_path / "void", np.ones((4, 4, 4), bool))
    with pytest.raises(DataError, match=r"void\.tif has no solid"):
        worker(make_task(), tmp_path).predict(trained)


def test_sealed_samples_do_not_flatter_the_relative_error(tmp_path):
    predictions = Predictions({"prediction": np.array([0, 0, 0, 1.1, 7])}, np.array([0, 0, 0, 1, 10.0]))
    assert worker(make_task(), tmp_path).score(predictions)["median_relative_error"] == pytest.approx(0.2)


def test_the_figure_shows_the_solvers_field_and_the_prediction(sites, trained):
    ((_, figure),) = worker(make_task(), sites["blind"]).figures(trained)
    true, predicted, difference = (axes.images[0].get_array() for axes in figure.axes[:3])
    assert np.ma.allclose(predicted - true, difference) and 0 < abs(difference).max() < true.max() / 2
