import pytest

from fedrock.rock.generate import generate
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import read_volume


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
def pore():
    """A small rock whose three sides differ, so that no mix-up of axes goes unseen."""
    return generate("blobs", (20, 24, 28), porosity=0.35, feature_size=9, seed=1)


@pytest.fixture(scope="session")
def berea(real_data):
    return read_volume(real_data / "rocks/berea.zip", RockSection(pore_label=0)).pore
