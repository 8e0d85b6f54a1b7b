import numpy as np
import pytest
import tifffile

from fedrock.errors import DataError
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.formats import find_samples
from fedrock.rock.gates import Conditions
from fedrock.rock.prepare import Collection, prepare
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume

SECTION = RockSection(pore_label=0, voxel_length=3)


@pytest.fixture
def scan(pore, tmp_path):
    tifffile.imwrite(tmp_path / "scan.tif", np.where(pore, 0, 255).astype(np.uint8))
    return tmp_path / "scan.tif"


def cut(pore, offset, side):
    return pore[tuple(slice(start, start + side) for start in offset)]


def test_samples_are_the_scans_cubes_in_the_studys_convention(scan, pore, tmp_path):
    cubes = prepare(scan, Collection(tmp_path / "out", 12, site=2), SECTION)
    assert [cube.offset for cube in cubes] == [(0, 0, 0), (0, 0, 12), (0, 12, 0), (0, 12, 12)]
    assert cubes[3].sample == tmp_path / "out/2_003_12/2_003_12.tif"
    for cube in cubes:
        image = tifffile.imread(cube.sample)
        assert image.dtype == np.uint8
        assert np.array_equal(image, cut(pore, cube.offset, 12))
        assert cube.sample.with_suffix(".txt").read_text() == "3\n"


def test_running_again_adds_only_what_is_new(scan, tmp_path):
    first = prepare(scan, Collection(tmp_path / "out", 12), SECTION)
    again = prepare(scan, Collection(tmp_path / "out", 12), SECTION, stride=6)
    assert [cube.sample for cube in again if cube.note == "already there"] == [cube.sample for cube in first]
    assert len(find_samples([tmp_path / "out"])) == len(again) == 18


def test_isolated_pores_go_and_blocked_cubes_are_left_out(scan, pore, tmp_path):
    cubes = prepare(scan, Collection(tmp_path / "out", 8), SECTION, connected=Conditions(axis=1))
    assert {cube.note for cube in cubes} == {None, "does not percolate"}
    for cube in cubes:
        expected = remove_isolated(cut(pore, cube.offset, 8), 1)
        assert np.array_equal(read_volume(cube.sample).pore, expected) if cube.sample else not expected.any()


def test_long_voxels_are_resampled_to_cubes(scan, pore, tmp_path):
    cubes = prepare(scan, Collection(tmp_path / "out", 19), RockSection(pore_label=0, voxel_length="4x2x6"))
    assert len(cubes) == 2 * 1 * 4
    for cube in cubes:
        volume = read_volume(cube.sample)
        assert np.array_equal(volume.pore, cut(pore.repeat(2, 0).repeat(3, 2), cube.offset, 19))
        assert volume.voxel_length == 2


def test_a_scan_smaller_than_a_sample_names_the_size_that_fits(scan, tmp_path):
    with pytest.raises(DataError, match="--size 20 or less"):
        prepare(scan, Collection(tmp_path / "out", 256), SECTION)
