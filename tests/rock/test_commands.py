import csv
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import tifffile
from click.testing import CliRunner

from fedrock.cli.main import main
from fedrock.errors import Waiting
from fedrock.rock import batch, fields, limits
from fedrock.rock.characterize import characterize
from fedrock.rock.flow import solve
from fedrock.rock.volumes import read_volume, write_sample
from tests.rock.test_lbpm import simulate


def rock(*arguments, code=0):
    done = CliRunner().invoke(main, ["rock", *map(str, arguments)])
    assert done.exit_code == code, done.output
    return done


def records(*arguments, code=0):
    return json.loads(rock(*arguments, "--json", code=code).stdout)


@pytest.fixture
def site(pore, tmp_path):
    """Two good samples, and a damaged file between them."""
    folder = tmp_path / "données du site"
    write_sample(folder / "0_000_24", pore, 2.0)
    write_sample(folder / "0_001_24", pore).write_bytes(b"II*\0 damaged")
    write_sample(folder / "=cmd", pore[:, 3:])
    return folder


def test_a_bad_file_does_not_stop_the_rest(fedrock, site, pore):
    done = fedrock("rock", "characterize", site, "--json", code=65)
    good, bad, last = json.loads(done.stdout)
    expected = characterize(pore)
    for name in (
        "porosity",
        "volume",
        "surface_area",
        "mean_curvature",
        "euler_characteristic",
        "crossover_saturation",
    ):
        assert good[name] == getattr(expected, name)
    assert good["drainage_curve"]["saturation"] == list(expected.drainage.saturation)
    assert good["surface_area_um2"] == 4 * good["surface_area"]
    assert good["max_inscribed_radius_um"] == 2 * good["max_inscribed_radius"]
    assert (last["error"], last["volume_um3"], bad["porosity"]) == (None, None, None)
    assert "0_001_24.tif" in bad["error"]
    assert bad["error"] in done.stderr


def test_the_table_and_the_csv_say_why_a_gate_failed(site):
    assert "porosity 0.35 is below 0.5" in rock("characterize", site, "--min-porosity", 0.5, code=65).stdout
    rows = list(csv.DictReader(rock("characterize", site, "--csv", code=65).stdout.splitlines()))
    assert [row["name"] for row in rows] == ["0_000_24", "0_001_24", "'=cmd"]
    assert rows[0]["gate_failures"].startswith("crossover saturation")
    assert records("characterize", site / "0_000_24", "--plan", "permeability")[0]["passes_gates"]


def test_options_reach_the_reader_and_the_solver(pore, tmp_path):
    (~pore).tofile(raw := tmp_path / "rock.raw")
    options = ["--pore-label", 0, "--shape", *pore.shape, "--voxel-length", "1,5 um", "--axis", 2]
    (row,) = records("flow", raw, *options, "--sides", "Periodic", "--keep-isolated")
    assert (row["axis"], row["sides"], row["remove_isolated"], row["voxel_length_um"]) == (
        2,
        "periodic",
        False,
        1.5,
    )
    assert row["permeability"] == solve(pore, fields.read_record(raw, 2).conditions).record.permeability
    assert records("flow", raw, *options[:-2], "--no-field")[0]["field"] is fields.read_record(raw, 0) is None
    assert "voxel_length" in rock("flow", raw, "--voxel-length", "wide", code=2).stderr


def test_generate_and_prepare_fill_a_folder_once(pore, tmp_path):
    arguments = ["generate", "spheres", "--out", tmp_path / "made", "--size", 16, "--count", 2, "--seed", 4]
    assert [row["note"] for row in records(*arguments) + records(*arguments)] == [None] * 2 + [
        "already there"
    ] * 2
    (scans := tmp_path / "scans").mkdir()
    tifffile.imwrite(scans / "scan.tif", pore.astype("u1") * 255)
    for _ in range(2):
        rows = records(
            "prepare", scans, "--pore-label", 255, "--out", scans / "cut", "--size", 12, "--site", 1
        )
        assert [Path(row["sample"]).stem for row in rows] == [f"1_00{number}_12" for number in range(4)]


def test_lbpm_runs_with_the_studys_sides_unless_told_otherwise(site):
    sample = site / "0_000_24"
    for options, sides in (([], "periodic"), (["--plan", "permeability", "--axis", 1], "wall")):
        simulate(Path(records("lbpm", "write", sample, *options)[0]["folder"]))
        (row,) = records("lbpm", "read", sample, *options)
        assert (row["solver"], row["sides"]) == ("lbpm", sides)
        assert fields.read_field(read_volume(sample), row["axis"]).record.permeability == row["permeability"]


def test_a_dask_cluster_gives_the_same_results(site, monkeypatch, tmp_path):
    from distributed import Client, LocalCluster

    monkeypatch.chdir(site)
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            client.write_scheduler_file(tmp_path / "scheduler.json")
        geometry = records("characterize", ".", "--scheduler", cluster.scheduler_address, code=65)
        flows = records("flow", ".", "--scheduler", tmp_path / "scheduler.json", code=65)
        assert cluster.scheduler.n_tasks >= 6
    assert geometry[::2] == records("characterize", ".", code=65)[::2]
    local = records("flow", ".", "--force", code=65)
    assert [row["permeability"] for row in flows] == [row["permeability"] for row in local]
    assert "0_001_24.tif" in flows[1]["error"]


def test_a_scheduler_that_does_not_answer_means_try_again(tmp_path):
    import dask

    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Waiting, match="does not answer"):
            batch.each(print, [tmp_path], "", scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_samples_wait_their_turn_for_memory(monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 100)
    entered = threading.Event()

    def second():
        with limits.reserved("second", 50):
            entered.set()

    with limits.reserved("first", 50):
        threading.Thread(target=second).start()
        assert not entered.wait(0.1)
    assert entered.wait(60)


def test_the_example_runs_on_kernels_that_are_compiled_already(pore, monkeypatch, tmp_path):
    characterize(pore), solve(pore)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    example = Path(__file__).parents[2] / "examples/rock.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert "data loaded" in printed
    assert "data saved" not in printed
    assert "porosity 0.250" in printed
    assert " mD" in printed
