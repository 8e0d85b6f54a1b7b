import numpy as np
import pytest
import segyio

from fedrock.errors import DataError, UsageError
from fedrock.porosity.seismic.patches import cut
from fedrock.porosity.seismic.section import HeaderBytes
from fedrock.porosity.seismic.shape import PatchShape
from fedrock.porosity.seismic.survey import open_survey
from tests.porosity.seismic.files import FIELD, along_x, cube, write_segy

TRACES = np.arange(12 * 40).reshape(12, 40) - 100.0
GRID = [(il, xl) for il in range(1, 4) for xl in range(10, 20)]


@pytest.mark.parametrize("endian", ["big", "little"])
@pytest.mark.parametrize("code", [1, 2, 3, 5])
def test_every_byte_order_and_format_gives_the_same_amplitudes(tmp_path, endian, code):
    survey = open_survey(write_segy(tmp_path / "líne 1.sgy", TRACES, endian=endian, code=code, start=100))
    assert np.array_equal(survey.read(survey.lines[0]), TRACES.T)
    assert survey.times[[0, -1]].tolist() == [100, 256]
    assert survey.positions is None


@pytest.mark.parametrize(("scalar", "x"), [(-10, 100), (0, 1000), (10, 10_000)])
def test_the_coordinate_scalar_is_applied(tmp_path, scalar, x):
    headers = [{**header, FIELD.SourceGroupScalar: scalar} for header in along_x(12)]
    assert open_survey(write_segy(tmp_path / "a.sgy", TRACES, headers)).positions[0, 0] == x


def test_coordinates_are_found_at_other_bytes(tmp_path):
    headers = [{FIELD.GroupX: 7 * trace, FIELD.GroupY: 3} for trace in range(12)]
    path = write_segy(tmp_path / "a.sgy", TRACES, headers)
    assert open_survey(path, HeaderBytes(x=81, y=85)).positions[2].tolist() == [14, 3]
    with pytest.raises(UsageError, match="starts at 82"):
        open_survey(path, HeaderBytes(x=82))


@pytest.mark.parametrize(
    ("pairs", "numbered"),
    [(GRID, True), (sorted(GRID, key=lambda pair: pair[::-1]), True), (GRID[2:], True), (GRID, False)],
    ids=["by inline", "by crossline", "ragged", "without numbers"],
)
def test_a_patch_of_a_cube_lies_along_its_inline(tmp_path, pairs, numbered):
    traces = np.array([np.full(20, 100.0 * il + xl) for il, xl in pairs])
    survey = open_survey(write_segy(tmp_path / "a.sgy", traces, cube(pairs, numbered=numbered)))
    _, trace = survey.nearest(np.array([[25 * 19 + 3, 25 * 2 - 4]]))
    (patch,) = cut(survey, trace, np.array([1]), PatchShape(samples=8, traces=5))
    assert patch[4].tolist() == [217, 218, 219, 218, 217]
    assert not patch[:3].any() and patch[3:].all()


def test_resampling_keeps_the_signal_and_drops_what_would_alias(tmp_path):
    seconds = np.arange(500) / 1000
    slow, fast = np.sin(2 * np.pi * 20 * seconds), np.sin(2 * np.pi * 230 * seconds)
    survey = open_survey(write_segy(tmp_path / "a.sgy", (slow + fast)[None], interval=1.0))
    panel = survey.read(survey.lines[0], 4.0)
    assert len(panel) == len(survey.grid(4.0)) == 125
    assert np.abs(panel[15:-15, 0] - slow[::4][15:-15]).max() < 0.01


def test_a_written_section_keeps_the_geometry(tmp_path):
    pairs = sorted(GRID, key=lambda pair: pair[::-1])
    traces = np.random.default_rng(0).integers(-99, 99, (30, 20))
    source = write_segy(tmp_path / "a.sgy", traces, cube(pairs), endian="little", code=3, start=48)
    survey = open_survey(source)
    survey.write_like(tmp_path / "b.sgy", (survey.read(line) / 8 for line in survey.lines), ["Porosity"])
    with segyio.open(tmp_path / "b.sgy") as file:
        assert np.array_equal(file.trace.raw[:], traces / 8)
        assert (list(file.ilines), file.samples[0], file.header[4][FIELD.CDP_X]) == ([1, 2, 3], 48, 275)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-17]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:3600]), "cut short"),
        (lambda path: path.write_text("depth,phi\n" * 900), "not SEG-Y"),
        (lambda path: path.write_bytes(b""), "not SEG-Y"),
        (lambda path: write_segy(path, TRACES, interval=0), "no sample interval"),
        (lambda path: write_segy(path, TRACES, along_x(4) * 3), "gathers"),
        (lambda path: write_segy(path, TRACES, [{FIELD.DelayRecordingTime: t} for t in range(12)]), "start"),
        (lambda path: write_segy(path, TRACES * np.nan), "trace 1 holds NaN"),
    ],
)
def test_a_bad_survey_is_refused_by_name(tmp_path, spoil, cause):
    path = write_segy(tmp_path / "bad.sgy", TRACES)
    spoil(path)
    with pytest.raises(DataError, match=f"bad.sgy.*{cause}"):
        open_survey(path).read(np.arange(12))


def test_the_real_f3_crops_agree_in_every_encoding(real_data):
    surveys = [open_survey(path) for path in sorted((real_data / "seismic").glob("*.sgy"))]
    assert [[len(line) for line in survey.lines] for survey in surveys] == [[18] * 23] * 4
    assert all(np.array_equal(s.read(s.lines[5]), surveys[0].read(s.lines[5])) for s in surveys)
    assert surveys[0].positions[0] == pytest.approx([620197.2, 6074232.9])
    assert len(open_survey(real_data / "seismic/f3/Seismic_Arbline.sgy").lines) == 1
