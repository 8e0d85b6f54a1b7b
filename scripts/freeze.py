"""Freeze a small federation of each task in mid-round, as fixtures that every later release must open.

Run it once for a release that changes a stored format. It never replaces what an earlier release froze.
The data is generated, and the keys in the archives protect nothing else.
"""

import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import fedrock
from fedrock import settings
from fedrock.federation.task import Sample, load_task
from fedrock.transport.host import TransferHost

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures" / version("fedrock")
PLANS = {
    "custom": {"encryption": "paillier", "key_bits": 2048},
    "well-logs": {"encryption": "hpke", "trees.per_round": 2, "trees.depth": 3, "features": ["DEN", "NEU"]},
    "permeability": {"encryption": "hpke"},
    "fedxgb-resnet": {"trees.per_round": 2, "trees.depth": 3, "resnet.width": 4, "resnet.stages": [1]},
}


def federate(root: Path, template: str, sample: Sample) -> None:
    sections = settings.nested(sample.site)
    data = {name: fedrock.Local((path,), sample.code, sections) for name, path in sample.sites.items()}
    changes = {**sample.plan, **PLANS[template], "rounds": 4}
    federation = fedrock.Federation.create(root, template, data, model=sample.code, changes=changes)
    federation.step()
    opening = federation.step()
    for name, site in federation.sites.items():
        shutil.copy(site.train().bundle, federation.server.inbox)
        shutil.copy(site.disclose("notes", "a note", b"frozen"), federation.server.inbox)
        places = {"data": f"../../data/{name}", "model": "../../server/model.py" if sample.code else None}
        site.settings_file.write_text(settings.edit(site.settings_file.read_text(), places))
    TransferHost.create(root / "relay", opening.bundle, "server")
    fedrock.Model.from_workspace(federation.server.root).export(root / "export.safetensors")


def keep_data(root: Path, template: str, sample: Sample) -> None:
    """Enough data to train on or to predict, where that is small."""
    if template == "custom":
        for name, path in {**sample.sites, "blind": sample.blind}.items():
            shutil.copytree(path, root / "data" / name)
    elif template == "permeability":
        shutil.copytree(first := min(sample.blind.iterdir()), root / "data" / "blind" / first.name)
    elif template == "well-logs":
        (root / "data" / "blind").mkdir(parents=True)
        lines = min(sample.blind.iterdir()).read_text().splitlines(keepends=True)
        (root / "data" / "blind" / "well.csv").write_text("".join(lines[:60]))
    if (blind := root / "data" / "blind").exists():
        predictions = (
            fedrock.Model.from_export(root / "export.safetensors").predict(blind).columns["prediction"]
        )
        (root / "predictions.txt").write_text("".join(f"{value}\n" for value in predictions))


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if "__pycache__" in member.name:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for template in PLANS:
        if not (frozen := FIXTURES / f"{template}.tar.xz").exists():
            with tempfile.TemporaryDirectory() as scratch:
                sample = load_task(fedrock.load_plan(template)).sample(Path(scratch, "sample"), 0)
                federate(root := Path(scratch, "frozen"), template, sample)
                keep_data(root, template, sample)
                with tarfile.open(frozen, "w:xz") as archive:
                    archive.add(root, template, filter=anonymous)
