import numpy as np
import pytest
import segyio
from PIL import Image

from fedrock.errors import DataError, UsageError
from fedrock.porosity.seismic.survey import open_survey
from tests.porosity.fusion.sites import copied, folder, task, trained, worker
from tests.porosity.seismic.files import along_x, cube, write_segy

UNBALANCED = {"balance": False}


def tied_site(root, traces=None, headers=None):
    """Well A-1 logs 400 to 600 m at 2000 m/s. An amplitude is 1000 times its trace's number plus its time."""
    traces = 1000 * np.arange(1, 21)[:, None] + 4 * np.arange(200) if traces is None else traces
    write_segy(root / "Far Stack.SEGY", traces, along_x(20) if headers is None else headers)
    rows = "".join(f"{depth},50,{depth / 2000}\n" for depth in np.arange(400.25, 600, 0.5))
    (root / "A-1_logs.csv").write_text("DEPTH,GR,PHIF\n" + rows)
    (root / "A-1_TD.txt").write_text("0 0\n1000 1.0\n")
    (root / "a_1.track").write_text("1100 5000 0 0\n1100 5000 1000 1000\n")
    return root


def centres(site, **seismic):
    data = worker(site, seismic=UNBALANCED | seismic).data
    return data.patches[data.patch[data.imaged], 16, 2], data.blocked[data.imaged]


def test_a_patch_is_cut_at_the_wells_trace_and_time_with_the_blocked_label(tmp_path):
    amplitudes, labels = centres(tied_site(tmp_path))
    assert amplitudes.tolist() == list(range(5404, 5600, 4))
    assert labels == pytest.approx(np.arange(404, 600, 4) / 2000)


def test_a_deviated_well_crosses_traces_and_leaves_the_line(tmp_path):
    (tied_site(tmp_path) / "a_1.track").write_text(
        "1000 5000 400 400\n1100 5000 500 500\n1100 5200 600 600\n"
    )
    amplitudes, _ = centres(tmp_path)
    assert amplitudes[[0, -1]].tolist() == [1404, 5548]


def test_a_velocity_cube_ties_as_checkshots_do(tmp_path):
    expected, _ = centres(tied_site(tmp_path))
    (tmp_path / "A-1_TD.txt").unlink()
    write_segy(tmp_path / "velocity.sgy", np.full((20, 60), 2000.0), along_x(20), interval=16)
    assert np.array_equal(centres(tmp_path)[0], expected)


def test_a_survey_without_coordinates_takes_the_trace_and_shift_from_the_site(tmp_path):
    with pytest.raises(DataError, match=r"no well could be tied.*seismic\.traces"):
        worker(tied_site(tmp_path, headers=[])).check()
    assert centres(tmp_path, traces={"a-1": 9}, shifts_ms={"A-1": 8}, gain=-1)[0][0] == -9412


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: (root / "A-1_TD.txt").unlink(), "no checkshot file is named after it"),
        (lambda root: (root / "a_1.track").unlink(), "no track and no X and Y"),
        (lambda root: (root / "a_1.track").write_text("0 0 0 0\n0 0 999 999\n"), "max_distance"),
        (lambda root: (root / "A-1_TD.txt").write_text("0 0\n100 0.1\n"), "none of its depths"),
        (lambda root: (root / "A-1 checkshots.csv").write_text("0,0\n"), "same well"),
        (lambda root: write_segy(root / "near.sgy", np.ones((20, 9)), along_x(20)), "far-angle stack"),
        (lambda root: (root / "A-1_logs.csv").unlink(), "seismic but no labels"),
    ],
)
def test_a_site_is_told_why_its_seismic_cannot_be_used(tmp_path, spoil, cause):
    spoil(tied_site(tmp_path))
    with pytest.raises(DataError, match=cause):
        worker(tmp_path).check()


def test_a_surveys_gain_does_not_change_the_prediction(tmp_path):
    site, state = copied("one", tmp_path), trained("north", "south").state
    with segyio.open(site / "seismic/one-01.sgy", "r+", ignore_geometry=True) as file:
        file.trace = file.trace.raw[:] / 3000
    before, after = (worker(path).predict(state).columns["network"] for path in ("one", site))
    assert after == pytest.approx(before, abs=1e-5)
    with pytest.raises(DataError, match=r"Multiply seismic\.gain by"):
        worker("one", seismic=UNBALANCED).predict(state)


def image_site(root, count=40):
    data = worker("north").data
    rows = np.flatnonzero(data.imaged)[:count]
    (root / "images").mkdir()
    for number, patch in enumerate(data.patches[data.patch[rows]]):
        Image.fromarray(((patch / 3 + 1) * 127.5).clip(0, 255).round().astype(np.uint8)).save(
            root / f"images/p{number}.png"
        )
    names = (["p{}", "P{}.PNG", "images\\p{}.png"][number % 3].format(number) for number in range(count))
    lines = [
        f"{name};{100 * label:.4f}\n".replace(".", ",").replace(",png", ".png").replace(",PNG", ".PNG")
        for name, label in zip(names, data.blocked[rows], strict=True)
    ]
    (root / "Labels.csv").write_text("Image;Porosity (%)\n" + "".join(lines))
    return rows


def test_images_with_a_label_table_predict_as_the_patches_they_show(tmp_path):
    rows, state = image_site(tmp_path), trained("north", "south").state
    found = worker(tmp_path).predict(state, labelled=True)
    assert found.columns["prediction"] == pytest.approx(
        worker("north").predict(state).columns["network"][rows], abs=0.01
    )
    assert found.truth == pytest.approx(worker("north").data.blocked[rows], abs=1e-5)
    assert list(worker(tmp_path).counts()) == ["seismic"]


def test_one_image_fewer_moves_no_other_into_or_out_of_training(tmp_path):
    image_site(tmp_path)
    before, table = worker(tmp_path).catalogue().held_out, tmp_path / "Labels.csv"
    header, _, *rest = table.read_text().splitlines(keepends=True)
    table.write_text("".join([header, *rest]))
    assert np.array_equal(worker(tmp_path).catalogue().held_out, before[1:]) and 0 < before.sum() < 20


@pytest.mark.parametrize(
    ("line", "cause"), [("p1;9\n", "line 5 lists p1 again"), ("q;9\n", "line 5: 0 images")]
)
def test_a_label_table_that_repeats_or_lacks_an_image_is_refused(tmp_path, line, cause):
    image_site(tmp_path, 3)
    with (tmp_path / "Labels.csv").open("a") as table:
        table.write(line)
    with pytest.raises(DataError, match=cause):
        worker(tmp_path).check()


def test_the_section_agrees_with_the_network_at_the_well(tmp_path):
    state, own = trained("north", "south").state, worker("one")
    own.write(state, tmp_path / "porosity.SGY")
    section, (well,) = open_survey(tmp_path / "porosity.SGY"), own.data.tied
    samples = np.rint((well.tie.times(own.data.logs.metres) - section.times[0]) / 4).astype(int)
    assert np.array_equal(section.positions, well.tie.survey.positions)
    assert section.read(well.tie.traces[:1])[samples, 0] == pytest.approx(
        own.predict(state).columns["network"], abs=1e-5
    )


def test_a_cube_at_another_sampling_gives_the_same_values_as_segy_and_as_a_table(tmp_path):
    pairs = [(il, xl) for xl in range(1, 8) for il in range(1, 4)]
    source = write_segy(
        tmp_path / "cube.sgy", np.random.default_rng(0).normal(size=(21, 61)), cube(pairs), interval=2
    )
    state, own = trained("north", "south").state, worker(source, seismic={"trace_step": 4})
    own.write(state, tmp_path / "out.sgy")
    columns = own.predict(state).columns
    with segyio.open(tmp_path / "out.sgy") as file:
        assert file.trace.raw[:].ravel() == pytest.approx(columns["prediction"], abs=1e-5)
    assert (columns["trace"][61], columns["time_ms"][60]) == (2, 120)
    assert (columns["lower"] < columns["upper"]).all()


def test_a_section_never_replaces_its_survey_or_guesses_among_several(tmp_path):
    state, source = trained("north", "south").state, folder("one") / "seismic/one-01.sgy"
    with pytest.raises(UsageError, match="somewhere else"):
        worker(source).write(state, source)
    with pytest.raises(UsageError, match="5 surveys"):
        worker("north").write(state, tmp_path / "out.sgy")


def test_the_report_gets_the_papers_figures():
    titles = []
    for title, figure in worker("one", task()).figures(trained("north", "south").state):
        figure.draw_without_rendering()
        titles.append(title)
    assert all(any(word in title for title in titles) for word in ("Grad-CAM", "lithofacies", "section"))
