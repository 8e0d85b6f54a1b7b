"""What each release stored still opens. The archives are never changed; scripts/freeze.py adds new ones."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import fedrock
from tests.harness import invoke

ARCHIVES = sorted(Path(__file__).parent.glob("fixtures/*/*.tar.xz"))


def thaw(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    return next(folder.iterdir())


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_frozen_federation_opens_and_merges_its_open_round(archive, tmp_path):
    root = thaw(archive, tmp_path)
    sites = [fedrock.Site(path) for path in sorted(root.glob("sites/*"))]
    server = fedrock.Server(root / "server")
    assert fedrock.status(root / "relay").fingerprint == server.charter.fingerprint
    assert fedrock.verify([server.root], server.charter).ok
    for site in sites:
        assert fedrock.verify([site.root], server.charter).ok
        for party in (server, site):
            assert 0 < fedrock.statement(party.root).sites[site.name].epsilon_spent < 3
        sent = [path for path in site.outbox.iterdir() if "enrol" not in path.name]
        assert [fedrock.inspect(path, site).proven for path in sent] == [True] * 4
        assert site.train().fresh is False
    assert server.disclosures("notes", server.inbox) == {site.name: b"frozen" for site in sites}
    assert server.aggregate().round == 3

    model = fedrock.Model.from_export(root / "export.safetensors")
    assert model.card.steps == 1
    if (blind := root / "data" / "blind").exists():
        expected = np.loadtxt(root / "predictions.txt")
        np.testing.assert_allclose(model.predict(blind).columns["prediction"], expected, rtol=1e-3, atol=1e-5)
        assert np.isfinite(model.evaluate(blind)["rmse"])


@pytest.mark.parametrize("archive", [path for path in ARCHIVES if path.name == "custom.tar.xz"])
def test_a_frozen_federation_trains_to_the_end(archive, tmp_path):
    root = thaw(archive, tmp_path)
    for _ in range(3):
        opened = json.loads(invoke("-C", root / "server", "server", "aggregate", "--json").stdout)
        for site in map(fedrock.Site, root.glob("sites/*")):
            shutil.copy(opened["bundle"], site.inbox)
            if bundle := site.train().bundle:
                shutil.copy(bundle, root / "server" / "inbox")
    assert fedrock.status(site.root).state == "finished"
    assert fedrock.status(site.root).epsilon_spent == pytest.approx(3, abs=0.01)
