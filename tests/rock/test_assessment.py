import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

from fedrock.cli.main import main
from fedrock.errors import Waiting
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.rock import assessment
from fedrock.rock.assessment_figures import figures
from fedrock.rock.gates import STUDY_GATES
from fedrock.rock.generate import generate
from fedrock.rock.section import RockSection

POROSITIES = np.linspace(0.3, 0.52, 12)


def run(workspace, *arguments, code=0):
    done = CliRunner().invoke(main, ["-C", str(workspace.root), *map(str, arguments), "--json"])
    assert done.exit_code == code, done.output
    return json.loads(done.stdout) if not code else done.stderr


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for number, porosity in enumerate(POROSITIES):
        pore = generate("blobs", 16, porosity=porosity, feature_size=6, seed=number)
        tifffile.imwrite(folder / f"secret-well-{number:02d}.tif", np.where(pore, 0, 255).astype(np.uint8))
    return folder


@pytest.fixture
def joined(scans, tmp_path):
    """A server and two sites, which solved their flow under the plan's conditions and joined."""
    changes = {"encryption": "hpke", "flow.axis": 1, "gates.min_porosity": 0.41}
    server = Server.create(tmp_path / "server", "permeability", changes=changes)
    own = {"rock.pore_label": 0, "rock.voxel_length": 2.5}
    sites = [Site.create(tmp_path / name, name, scans, changes=own) for name in ("north", "south")]
    run(sites[0], "rock", "flow", "--plan", server.plan_file, "--tolerance", 0.05)
    server.admit(path for site in sites for path in site.outbox.iterdir())
    server.start()
    for site in sites:
        site.join(next(server.outbox.iterdir()), server.charter.fingerprint)
    return server, *sites


def test_an_assessment_is_shuffled_and_has_no_names(scans):
    found = assessment.assess([scans], RockSection(pore_label=0))
    porosities = [image.porosity for image in found.images]
    assert porosities != sorted(porosities) == pytest.approx(POROSITIES, abs=1e-3)
    assert "secret" not in found.model_dump_json()


def test_figures_show_each_sites_distribution(scans):
    whole = assessment.assess([scans], RockSection(pore_label=0))
    drawn = dict(
        figures({"north": whole, "south": whole.model_copy(update={"images": whole.images[:3]})}, STUDY_GATES)
    )
    assert len(drawn) == 7
    assert "Voxel length" not in drawn
    north, south, gate = drawn["Porosity"].axes[0].lines
    assert north.get_xdata()[1:] == pytest.approx(POROSITIES, abs=1e-3)
    assert (south.get_label(), gate.get_xdata()[0]) == ("south (3)", 0.1)
    first_points = [image.heterogeneity[0] for image in whole.images]
    assert drawn["Heterogeneity"].axes[0].lines[0].get_ydata()[0] == pytest.approx(np.mean(first_points))


def test_an_assessment_reaches_the_server_encrypted_and_is_in_the_ledger(joined):
    server, north, south = joined
    assert "client assess" in run(server, "server", "assess", code=75)
    assert len(run(north, "client", "assess", "--dry-run")["images"]) == 12
    assert not north.ledger.read()

    bundle = Path(shutil.copy(run(north, "client", "assess")["bundle"], server.inbox))
    (entry,) = (entry for entry in north.ledger.read() if entry.kind == "disclosure")
    assert "12 images" in entry.note
    assert b"porosity" not in bundle.read_bytes()
    south.disclose(assessment.TOPIC, "from a later release", b'{"version": 2}')
    shutil.copy(next(south.outbox.glob("assessment*")), server.inbox)
    with pytest.raises(Waiting):
        server.aggregate()

    shown = run(server, "server", "assess", "inbox/")
    assert (shown["sites"]["north"]["pass_gates"], shown["missing"]) == (6, ["south"])
    assert shown["sites"]["north"]["median"]["voxel_length_um"] == 2.5
    assert [(server.root / name).read_bytes()[:4] for name in shown["figures"]] == [b"\x89PNG"] * 8


def test_a_workspace_supplies_its_settings_and_an_unreadable_image_sends_nothing(joined, scans):
    _, north, _ = joined
    assert {row["axis"] for row in run(north, "rock", "flow", "--tolerance", 0.05)} == {1}
    assert sum(row["passes_gates"] for row in run(north, "rock", "characterize")) == 6
    (scans / "broken.tif").touch()
    assert "Nothing was sent" in run(north, "client", "assess", code=65)
    assert not north.ledger.read()
