import pytest
import tifffile

from fedrock.errors import DataError
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume, write_sample


@pytest.fixture
def sample(pore, tmp_path):
    return write_sample(tmp_path / "1_002_24", pore).parent


@pytest.mark.parametrize(
    "text",
    [
        "2.25",
        "\ufeff 2,25\r\n\r\n",
        "2.25um",
        "Voxel length (µm): 2.25",
        "voxel_size = 2250 NM",
        "2.25E-06 m",
        "0.00225 mm/voxel",
        "2.25 x 2.25 x 2.25 microns",
        "2.25,2.25,2.25",
    ],
)
def test_a_length_is_read_as_people_write_it(sample, text):
    (sample / "Resolution.TXT").write_text(text, encoding="utf-8")
    (sample / "README.txt").write_text("Scanned in 2019.")
    assert read_volume(sample).voxel_length == 2.25


@pytest.mark.parametrize(
    "text", ["", "nan", "-2", "0", "2.25e-6", "2 3", "2 inch", "2 mm um", "9" * 5000, "1e999"]
)
def test_a_length_that_is_unclear_is_refused(sample, text):
    (sample / "length.txt").write_text(text)
    with pytest.raises(DataError, match=r"length\.txt"):
        read_volume(sample)


def test_the_stated_length_serves_only_where_no_file_gives_one(sample):
    stated = RockSection(voxel_length=5)
    assert read_volume(sample, stated).voxel_length == 5
    (sample / "1_002_24.txt").write_text("3")
    assert read_volume(sample, stated).voxel_length == 3


def test_an_image_does_not_take_its_neighbours_length_or_its_own_tags(pore, tmp_path):
    for name in ("a", "a_2"):
        tifffile.imwrite(
            tmp_path / f"{name}.tif", pore.astype("u1"), imagej=True, metadata={"unit": "um", "spacing": 7}
        )
    (tmp_path / "a_2_voxel_length.txt").write_text("3")
    assert [read_volume(tmp_path / f"{name}.tif").voxel_length for name in ("a", "a_2")] == [None, 3]


def test_voxels_that_are_not_cubes_are_sent_to_be_resampled(sample):
    with pytest.raises(DataError, match=r"4 × 2 × 2 microns.*rock prepare"):
        read_volume(sample, RockSection(voxel_length=[4, 2, 2]))
