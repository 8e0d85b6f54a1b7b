import pytest

from fedrock.errors import UsageError, Waiting
from fedrock.study.folder import claimed, unused


def fill(out, name="first", inputs=()):
    with claimed(out, ["sites"], inputs):
        (out / "sites").mkdir()
        (out / "sites" / name).write_text("made")


def test_a_second_run_replaces_the_first_and_leaves_other_files(tmp_path):
    fill(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    fill(tmp_path, "second")
    assert [path.name for path in (tmp_path / "sites").iterdir()] == ["second"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_folder_that_no_simulation_made_is_left_alone(tmp_path):
    (tmp_path / "sites").mkdir()
    with pytest.raises(UsageError, match="no simulation made it"):
        fill(tmp_path)
    assert list(tmp_path.rglob("*")) == [tmp_path / "sites"]


@pytest.mark.parametrize("name", ["first", "added"])
def test_work_done_inside_an_earlier_run_is_never_deleted(tmp_path, name):
    fill(tmp_path)
    (tmp_path / "sites" / name).write_text("my own work")
    for _ in range(2):
        with pytest.raises(UsageError, match="added or changed"):
            fill(tmp_path)
    assert (tmp_path / "sites" / name).read_text() == "my own work"


def test_results_neither_replace_their_inputs_nor_land_among_them(tmp_path):
    fill(tmp_path / "out")
    with pytest.raises(UsageError, match="would be replaced"):
        fill(tmp_path / "out", inputs=[tmp_path / "out" / "sites" / "first"])
    with pytest.raises(UsageError, match="inside the data"):
        fill(tmp_path / "new", inputs=[tmp_path])


def test_an_interrupted_run_can_be_replaced_but_a_running_one_cannot(tmp_path):
    with pytest.raises(KeyboardInterrupt), claimed(tmp_path, ["sites"], ()):
        (tmp_path / "sites").write_text("half")
        with pytest.raises(Waiting):
            fill(tmp_path)
        raise KeyboardInterrupt
    fill(tmp_path)
    assert (tmp_path / "sites" / "first").exists()


def test_the_default_folder_is_always_a_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for expected in ("demo", "demo-2", "demo-3"):
        assert str(unused("demo")) == expected
        unused("demo").mkdir()
