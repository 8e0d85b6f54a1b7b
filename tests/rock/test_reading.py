import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from fedrock.errors import DataError
from fedrock.rock import limits, scan
from fedrock.rock.formats import find_samples
from fedrock.rock.generate import generate
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume, write_sample

PALETTE = np.tile(np.arange(256, dtype=np.uint16)[::-1] * 256, (3, 1))


def rgb(image):
    return np.stack([image] * 3, -1)


def tiff(convert=np.asarray, **options):
    return "rock é.TIF", lambda path, image: tifffile.imwrite(path, convert(image), **options)


def slices(suffix, write):
    def write_all(folder, image):
        folder.mkdir()
        (folder / "Thumbs.db").touch()
        for number, picture in enumerate(image, 1):
            write(folder / f"scan2_{number}{suffix}", picture)

    return "slices v1.2", write_all


def pillow(mode):
    return lambda path, picture: Image.fromarray(picture).convert(mode).save(path)


def appended(path, image):
    for picture in image:
        tifffile.imwrite(path, picture, append=True)


def pillow_stack(path, image):
    first, *others = map(Image.fromarray, image)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


def hdf5(path, image):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["bin"], file["scale"] = image, [[2.0]]


def zipped(path, image):
    tifffile.imwrite(inner := path.with_suffix(".tif"), image)
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(inner, "scans/rock.tif")
        archive.writestr("__MACOSX/scans/._rock.tif", "")


FORMS = {
    "plain": tiff(),
    "imagej": tiff(imagej=True),
    "imagej with one page, as over 4 GB": tiff(imagej=True, truncate=True),
    "bigtiff": tiff(bigtiff=True),
    "lzw": tiff(compression="lzw"),
    "min is white": tiff(photometric="miniswhite"),
    "palette": tiff(photometric="palette", colormap=PALETTE),
    "big-endian 16 bits": tiff(lambda image: image.astype(np.uint16), byteorder=">"),
    "float": tiff(lambda image: image.astype(np.float32)),
    "one bit": tiff(lambda image: image > 0),
    "rgb": tiff(rgb, photometric="rgb"),
    "planar rgb": tiff(lambda image: np.stack([image] * 3, 1), photometric="rgb", planarconfig="separate"),
    "volumetric tiles": tiff(tile=(16, 16, 16), volumetric=True, compression="zlib"),
    "hyperstack": tiff(lambda image: image[None, :, None], imagej=True),
    "appended pages": ("rock.tif", appended),
    "pillow stack": ("rock.tiff", pillow_stack),
    "tiff slices": slices(".tif", tifffile.imwrite),
    "rgb tiff slices": slices(".tif", lambda path, picture: tifffile.imwrite(path, rgb(picture))),
    "rgba png slices": slices(".png", pillow("RGBA")),
    "palette png slices": slices(".PNG", pillow("P")),
    "bmp slices": slices(".bmp", pillow("1")),
    "raw": ("rock.raw", lambda path, image: image.tofile(path)),
    "raw of 16 bits": ("rock.raw", lambda path, image: image.astype("<u2").tofile(path)),
    "matlab 7.3": ("rock.mat", hdf5),
    "matlab 5": ("rock.mat", lambda path, image: scipy.io.savemat(path, {"bin": image.T, "scale": 2})),
    "numpy": ("rock.npy", lambda path, image: np.save(path, np.asfortranarray(image))),
    "zip": ("rock.zip", zipped),
}


def saved(form, folder, pore):
    name, write = FORMS[form]
    write(folder / name, np.where(pore, 0, 255).astype(np.uint8))
    return folder / name


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pores(form, pore, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_SLAB_VOXELS", 7 * pore[0].size)
    volume = read_volume(saved(form, tmp_path, pore), RockSection(pore_label=0, shape=pore.shape))
    assert np.array_equal(volume.pore, pore)
    assert volume.voxel_length is None


@pytest.mark.parametrize("form", [name for name in FORMS if "slices" not in name])
@pytest.mark.parametrize("share", [0, 0.3, 0.6, 0.9])
def test_a_file_cut_short_is_never_read_as_a_smaller_rock(form, share, pore, tmp_path):
    path = saved(form, tmp_path, pore)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        assert np.array_equal(read_volume(path, RockSection(pore_label=0, shape=pore.shape)).pore, pore)
    except DataError as error:
        assert path.name in str(error)


def test_an_unstated_label_is_asked_for_with_the_porosity_of_each(pore, tmp_path):
    with pytest.raises(DataError, match=r"label 0 gives porosity 0.3500\n.*label 255 gives porosity 0.6500"):
        read_volume(saved("plain", tmp_path, pore))
    with pytest.raises(DataError, match="no voxel with the pore label 1"):
        read_volume(saved("plain", tmp_path, pore), RockSection(pore_label=1))


def test_only_the_studys_convention_implies_that_one_is_pore(pore, tmp_path):
    (tmp_path / "0_003_24").mkdir()
    tifffile.imwrite(tmp_path / "0_003_24/image.tiff", (~pore).astype(np.uint8))
    tifffile.imwrite(tmp_path / "loose.tif", pore.astype(np.uint8))
    tifffile.imwrite(tmp_path / "inverted.tif", (~pore).astype(np.uint8))
    hdf5(tmp_path / "other.mat", pore.astype(np.uint8))
    assert np.array_equal(read_volume(tmp_path / "0_003_24").pore, ~pore)
    assert np.array_equal(read_volume(tmp_path / "loose.tif").pore, pore)
    for name in ("inverted.tif", "other.mat"):
        with pytest.raises(DataError, match="does not say which label is pore"):
            read_volume(tmp_path / name)


def test_a_prepared_sample_is_not_inverted_by_the_label_of_its_scan(pore, tmp_path):
    assert np.array_equal(
        read_volume(write_sample(tmp_path / "a", pore), RockSection(pore_label=0)).pore, pore
    )


def test_several_labels_can_be_pore(tmp_path):
    phases = np.random.default_rng(0).integers(0, 3, (6, 7, 8), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", phases)
    assert np.array_equal(read_volume(tmp_path / "a.tif", RockSection(pore_label=[1, 2])).pore, phases > 0)


def test_colours_are_told_apart_and_named(pore, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.where(pore[..., None], [0, 0, 255], 255).astype(np.uint8))
    with pytest.raises(DataError, match=r"16777471 \(colour #0000ff\) gives porosity 0.35"):
        read_volume(tmp_path / "a.tif")
    assert np.array_equal(read_volume(tmp_path / "a.tif", RockSection(pore_label=16777471)).pore, pore)


@pytest.mark.parametrize("values", [np.arange(17), [0, 0.5, 1], [0, np.nan]])
def test_a_grey_image_is_refused_even_with_a_label(values, tmp_path):
    np.save(tmp_path / "a.npy", np.resize(values, (5, 6, 7)))
    with pytest.raises(DataError, match="grey image"):
        read_volume(tmp_path / "a.npy", RockSection(pore_label=0))


def test_a_raw_file_is_taken_for_a_cube_only_if_it_looks_like_one(tmp_path):
    cube, section = generate("blobs", 32), RockSection(pore_label=1)
    cube.tofile(tmp_path / "cube.raw")
    assert np.array_equal(read_volume(tmp_path / "cube.raw", section).pore, cube)
    for shape in ((16, 32, 64), (64, 32, 16), (16, 64, 32), (20, 30, 40)):
        generate("blobs", shape).tofile(tmp_path / "brick.raw")
        with pytest.raises(DataError, match="--shape"):
            read_volume(tmp_path / "brick.raw", section)


def test_a_missing_or_odd_slice_is_named(pore, tmp_path):
    folder = saved("tiff slices", tmp_path, pore)
    tifffile.imwrite(folder / "scan2_7.tif", np.zeros((5, 5), np.uint8))
    with pytest.raises(DataError, match=r"scan2_7.tif is 5 × 5"):
        read_volume(folder)
    (folder / "scan2_7.tif").unlink()
    with pytest.raises(DataError, match=r"from scan2_6.tif to scan2_8.tif"):
        read_volume(folder)
    with pytest.raises(DataError, match="not a 3-D image"):
        read_volume(folder / "scan2_6.tif")


def test_one_of_several_arrays_must_be_named(pore, tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"grey": np.ones((4, 4, 4)), "bin": pore.T})
    with pytest.raises(DataError, match="grey, bin"):
        read_volume(tmp_path / "a.mat")
    assert np.array_equal(
        read_volume(tmp_path / "a.mat", RockSection(pore_label=1, dataset="bin")).pore, pore
    )


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2, 2, 40_000), "The limits are"), ((9000,) * 3, "The limits are"), ((3000,) * 3, "rock prepare")],
)
def test_a_declared_size_past_the_limit_is_refused_unread(shape, message, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("bin", shape, np.uint8, chunks=(2, 2, 64))
    with pytest.raises(DataError, match=message):
        read_volume(tmp_path / "a.h5", RockSection(pore_label=0))


def test_a_tiff_that_declares_huge_pages_is_refused_unread(pore, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", pore.astype(np.uint8), metadata=None, compression="lzw")
    with tifffile.TiffFile(path, mode="r+") as file:
        for page in file.pages:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                page.tags[tag].overwrite(30_000)
    with pytest.raises(DataError, match="declares 20 × 30000 × 30000"):
        read_volume(path)


def test_an_image_too_large_for_this_machine_is_refused(pore, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 10 * pore.size)
    with pytest.raises(DataError, match="this machine has"):
        read_volume(write_sample(tmp_path / "a", pore))


def test_samples_are_found_once_each_and_what_was_made_from_them_is_not(pore, tmp_path):
    study = write_sample(tmp_path / "site/0_000_24", pore)
    stack = saved("tiff slices", tmp_path, pore)
    numbered = [tmp_path / f"rock{number}.tif" for number in range(3)]
    for path in numbered:
        tifffile.imwrite(path, pore)
    for other in ("0_000_24.raw", "preview.png", "vis1000/00000.h5", "a.lbpm/sample.raw", "._0_000_24.tif"):
        (study.parent / other).parent.mkdir(exist_ok=True)
        (study.parent / other).touch()
    (tmp_path / "site/loop").symlink_to(tmp_path)
    assert find_samples([tmp_path, study]) == [*numbered, study, stack]
    with pytest.raises(DataError, match="holds no rock image"):
        find_samples([(tmp_path / "empty").mkdir() or tmp_path / "empty"])


@pytest.mark.parametrize(
    ("name", "label", "porosity"),
    [
        ("ketton.zip", 0, 0.1269),
        ("374_01_256_1_bin.mat", 0, 0.3596),
        ("berea_pore.raw", 0, 0.1779),
        ("3_fractures.tif", 255, 0.1019),
    ],
)
def test_public_rocks_have_their_porosity_and_no_guessed_length(real_data, name, label, porosity):
    volume = read_volume(real_data / "rocks" / name, RockSection(pore_label=label))
    assert (volume.porosity, volume.voxel_length) == (pytest.approx(porosity, abs=1e-4), None)
