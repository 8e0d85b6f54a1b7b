import numpy as np
import pytest
from PIL import Image

from fedrock.errors import DataError
from fedrock.porosity.seismic.images import read_patch
from fedrock.porosity.seismic.shape import PatchShape

SHAPE = PatchShape(samples=8, traces=3)
GREY = np.arange(12 * 7, dtype=np.uint8).reshape(12, 7)


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "L"), ("a.PNG", "RGBA"), ("a.bmp", "P"), ("a.tif", "L")]
)
def test_a_grey_image_gives_its_middle_about_mid_grey(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    assert read_patch(tmp_path / name, SHAPE) == pytest.approx(3 * (GREY[2:10, 2:5] / 127.5 - 1))


def test_floats_are_amplitudes_as_they_stand(tmp_path):
    np.save(tmp_path / "a.npy", -GREY.astype(float))
    Image.fromarray(-GREY.astype(np.float32)).save(tmp_path / "a.tif")
    assert read_patch(tmp_path / "a.npy", SHAPE)[SHAPE.centre] == -float(GREY[6, 3])
    assert read_patch(tmp_path / "a.tif", SHAPE)[SHAPE.centre] == -float(GREY[6, 3])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.png", lambda path: Image.new("RGB", (9, 9), "red").save(path), "colour map"),
        ("a.png", lambda path: Image.new("L", (9, 7)).save(path), "Cut it larger"),
        ("a.png", lambda path: Image.new("L", (5000, 9)).save(path), "limit"),
        ("a.png", lambda path: path.write_text("no"), "cannot be read"),
        ("a.npy", lambda path: np.save(path, np.array([[{}]])), "cannot be read"),
        ("a.npy", lambda path: np.save(path, np.full((9, 9), np.nan)), "NaN"),
    ],
)
def test_a_patch_without_amplitudes_is_refused(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(DataError, match=cause):
        read_patch(tmp_path / name, SHAPE)
