"""Characterisation against DPM Tools, PoreSpy and QuantimPy at 256³, and the flow solver's speed.

Times are CPU seconds on one core. The rock is Berea if FEDROCK_DATA names the real data, and else generated.
"""

import json
import multiprocessing
import os
import re
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from harness import best_seconds, parser, peer_python, report, run_peer

from fedrock.machine import cores
from fedrock.rock.characterize import characterize
from fedrock.rock.drainage import Drainage
from fedrock.rock.flow import solve
from fedrock.rock.generate import generate
from fedrock.rock.minkowski import functionals
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume, write_sample

PEERS = Path(__file__).with_name("rock_peers.py")


def cpu_seconds(work, repeats=3):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))


def rock():
    berea = Path(os.environ.get("FEDROCK_DATA", ""), "rocks", "berea.zip")
    if berea.exists():
        return read_volume(berea, RockSection(pore_label=0)).pore[:256, :256, :256].copy()
    return generate("blobs", 256, porosity=0.2, feature_size=20)


def against_peers(pore, folder):
    np.save(path := folder / "pore.npy", pore)
    old_numpy = peer_python(
        "quantimpy",
        ["numpy<2", "scipy", "matplotlib", "edt", "setuptools", "wheel", "cython"],
        ["--no-build-isolation", "--no-deps", "quantimpy==0.2.6"],
    )
    others = peer_python(
        "porespy", ["porespy", "connected-components-3d", "pyfftw"], ["--no-deps", "dpm-tools==1.0.2"]
    )
    found = characterize(pore)
    ours = {
        "characterize": cpu_seconds(lambda: characterize(pore)),
        "drainage": cpu_seconds(lambda: Drainage(pore).saturations(found.drainage.radii)),
        "minkowski": cpu_seconds(lambda: functionals(pore)),
    }
    quantimpy, dpm = run_peer(old_numpy, PEERS, "quantimpy", path), run_peer(others, PEERS, "dpm_tools", path)
    porespy = run_peer(others, PEERS, "porespy", path, json.dumps(found.drainage.radii))
    theirs = {
        "characterize": ("dpm_tools", dpm["seconds"]),
        "drainage": ("porespy", min(porespy.values())),  # The faster of its two methods.
        "minkowski": ("quantimpy", quantimpy["seconds"]),
    }
    figures = {}
    for name, (peer, seconds) in theirs.items():
        figures |= {
            f"{name}_s": ours[name],
            f"{name}_{peer}_s": seconds,
            f"{name}_speedup": seconds / ours[name],
        }
    own = [found.volume, found.surface_area, found.mean_curvature]
    np.testing.assert_allclose(own, quantimpy["values"], rtol=1e-6)
    np.testing.assert_allclose(found.drainage.saturation, dpm["saturation"], atol=1e-9)
    return figures | {
        "drainage_radii": len(found.drainage.radii),
        "minkowski_relative_difference": np.abs(np.divide(own, quantimpy["values"]) - 1).max(),
        "drainage_difference": np.abs(np.subtract(found.drainage.saturation, dpm["saturation"])).max(),
    }


def solver(pore):
    """Whole solves, with their set-up and their checks for convergence."""
    figures = {}
    for side in (64, 128):
        crop = pore[:side, :side, :side].copy()
        field = solve(crop)
        seconds = cpu_seconds(lambda crop=crop: solve(crop, threads=1), repeats=2)
        figures[f"flow_{side}_s"] = seconds
        figures[f"flow_{side}_million_updates_per_s"] = field.fluid.sum() * field.record.steps / seconds / 1e6
    return figures | {
        "cores": cores(),
        "flow_128_all_cores_wall_s": best_seconds(lambda: solve(crop), repeats=1),
    }


def _from_file(path):
    characterize(generate("blobs", 32))
    seconds = cpu_seconds(lambda: characterize(read_volume(path).pore), repeats=1)
    return seconds, 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def scaling(pore, folder):
    """From a file, in a new process whose whole peak memory counts. The rock is mirrored to enlarge it."""
    figures = {}
    for side in (256, 512):
        path = write_sample(folder / str(side), np.pad(pore, (0, side - 256), mode="symmetric"))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            figures[f"read_and_characterize_{side}_s"], peak = pool.apply(_from_file, (path,))
    return figures | {"peak_bytes_per_voxel_512": peak / 512**3}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--large", action="store_true", help="also measure time and memory at 512³")
    arguments.add_argument("--no-peers", action="store_true", help="leave out the comparisons")
    chosen, pore = arguments.parse_args(), rock()
    with tempfile.TemporaryDirectory() as folder:
        figures = {} if chosen.no_peers else against_peers(pore, Path(folder))
        figures |= solver(pore)
        if chosen.large:
            figures |= scaling(pore, Path(folder))
    report({name: float(value) for name, value in figures.items()}, chosen.json)


if __name__ == "__main__":
    main()
