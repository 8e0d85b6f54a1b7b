"""Two sites train on real F3 wells and seismic by bundles; a third well scores the model.

DATA holds Seismic_Arbline.sgy and the folders wells, checkshot and track, from dGB's F3 Demo (CC BY-SA).
"""

import argparse
import json
import shutil
from pathlib import Path

from fedrock.federation.local import Federation
from fedrock.federation.models import Model
from fedrock.federation.task import Local
from fedrock.settings import parse_assignment

LINE = "Seismic_Arbline.sgy"
ON_THE_LINE, OFF_THE_LINE = ["F02-1", "F03-4", "F06-1"], "F03-2"


def gather(data, folder, *wells):
    """A site's data folder: the line, and the files of its wells."""
    for path in [data / LINE, *(path for well in wells for path in data.glob(f"*/{well}*"))]:
        target = folder / path.relative_to(data)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return (folder.resolve(),)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--blind", choices=ON_THE_LINE, default="F06-1")
    parser.add_argument("--set", action="append", default=[], type=parse_assignment, metavar="KEY=VALUE")
    options = parser.parse_args()
    data, out = options.data, options.out
    first, second = (well for well in ON_THE_LINE if well != options.blind)

    # Neither site can spare its one tied well, so the well off the line calibrates the trees.
    sites = {
        "first": Local(
            gather(data, out / "data/first", first, OFF_THE_LINE),
            sections={"wells": {"hold_out": [OFF_THE_LINE]}},
        ),
        "second": Local(gather(data, out / "data/second", second)),
    }
    Federation.create(out, "fedxgb-resnet", sites, changes=dict(options.set)).run()

    model = Model.from_workspace(out / "sites/second")
    blind = gather(data, out / "data/blind", options.blind)
    worker = model.task.worker(Local(blind, sections={"seismic": {"trace_step": 8}}))
    worker.write(model.state, out / "porosity.sgy")
    print(json.dumps(worker.score(worker.predict(model.state, labelled=True)), indent=2))


if __name__ == "__main__":
    main()
