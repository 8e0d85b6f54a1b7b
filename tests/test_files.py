import os

import pytest

from fedrock import files


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_a_folder_or_a_pipe_is_never_replaced_by_a_file(make, tmp_path):
    make(path := tmp_path / "out.csv")
    with pytest.raises(OSError, match="Name a file") as refusal:
        files.write(path, "text")
    assert refusal.value.filename == str(path)
    assert list(tmp_path.iterdir()) == [path] and not path.is_file()


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    files.write(path := tmp_path / "out.csv", "old")
    with pytest.raises(KeyboardInterrupt), files.atomic(path) as partial:
        partial.write_text("new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
