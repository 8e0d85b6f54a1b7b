import pytest

from fedrock.federation import direct
from tests.rock.permeability.rocks import blobs, make_task, solved, worker


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """Two sites of unlike rock and a blind set, by name."""
    root = tmp_path_factory.mktemp("Røck sites")
    for digit, (name, kind, count) in enumerate(
        [("a", "blobs", 16), ("b", "spheres", 16), ("blind", "blobs", 8)]
    ):
        for number in range(count):
            pore = blobs(16, 100 * digit + number, 0.25 + 0.015 * number, kind)
            solved(root / name / f"{digit}_{number:03d}_16", pore, 2.0)
    return {name: root / name for name in ("a", "b", "blind")}


@pytest.fixture(scope="session")
def trained(sites):
    """The guided model's state, trained without noise."""
    task = make_task(privacy="off")
    return direct.train(task, {name: worker(task, sites[name]) for name in "ab"}).state
