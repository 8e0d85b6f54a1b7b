"""Guided prediction against the lattice-Boltzmann solver, and an MS-Net step against plain Conv3d."""

import resource
import sys
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from harness import best_seconds, parser, report
from torch import nn

from fedrock.federation.task import load_task
from fedrock.federation.templates import load_plan
from fedrock.rock import flow
from fedrock.rock.distance import squared_distance
from fedrock.rock.generate import generate
from fedrock.rock.permeability import msnet
from fedrock.rock.permeability.guided import Guided
from fedrock.rock.permeability.samples import Rock
from fedrock.rock.section import RockSection
from fedrock.rock.volumes import Volume, read_volume


class PlainScale(nn.Module):
    """One scale in torch's own layers, on the weights of ours."""

    def __init__(self, scale: msnet.Scale) -> None:
        super().__init__()
        layers = [[layer, nn.InstanceNorm3d(layer.out_channels), nn.ELU()] for layer in scale.layers]
        del layers[-1][1]
        self.body, self.head = nn.Sequential(*chain(*layers)), scale.head

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        hidden = self.body(torch.stack(inputs, 1))
        return nn.functional.conv3d(hidden, self.head.weight[..., None, None, None], self.head.bias)[:, 0]


def plain(model: msnet.MSNet) -> msnet.MSNet:
    twin = msnet.MSNet(1, 1)
    twin.scales = nn.ModuleList(map(PlainScale, model.scales))
    return twin


def step(model: msnet.MSNet, distance: torch.Tensor) -> torch.Tensor:
    model.zero_grad()
    fields = model(distance)
    msnet.loss(fields, distance.square(), 1e-3).backward()
    return fields[-1].detach()


def distances(side: int) -> torch.Tensor:
    return torch.from_numpy(squared_distance(generate("blobs", side)).astype("float32")).sqrt()[None]


def steps(side: int, filters: int) -> dict[str, float]:
    torch.manual_seed(0)
    model, distance, name = msnet.MSNet(4, filters), distances(side), f"msnet_f{filters}_{side}"
    ours, theirs = partial(step, model, distance), partial(step, plain(model), distance)
    expected = theirs()
    difference = float((ours() - expected).abs().max() / expected.abs().max())
    fast, slow = best_seconds(ours, 2), best_seconds(theirs, 2)
    return {
        f"{name}_seconds": fast,
        f"{name}_conv3d_seconds": slow,
        f"{name}_speedup": slow / fast,
        f"{name}_relative_difference": difference,
    }


def prediction(scan: Path | None) -> dict[str, float]:
    """Both start from the image in memory, end with the field, and may use every core."""
    pore = read_volume(scan, RockSection(pore_label=0)).pore if scan else generate("blobs", 128, porosity=0.2)
    task = load_task(load_plan("permeability", {}))
    estimate = Guided(task.network, task.settings).estimator(task.start(None, None), fields=True)

    def volume(side: int) -> Volume:
        return Volume(Path("rock"), pore[:side, :side, :side].copy(), None)

    flow.solve(generate("spheres", 16, porosity=0.5))  # Compiles.
    ours = best_seconds(lambda: estimate(Rock(volume(128), task.settings.flow)), 4)
    solver = best_seconds(lambda: flow.solve(volume(128)), 1)
    return {"predict_128_seconds": ours, "solver_128_seconds": solver, "predict_128_speedup": solver / ours}


def memory() -> dict[str, float]:
    step(msnet.MSNet(4, 4), distances(256))
    unit = 1 if sys.platform == "darwin" else 1024
    return {"msnet_f4_256_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--scan", type=Path, help="an image with pore 0 to predict, in place of generated rock"
    )
    arguments.add_argument(
        "--memory", action="store_true", help="only measure the peak memory of a 256³ step"
    )
    options = arguments.parse_args()
    if options.memory:
        report(memory(), options.json)
        return
    figures = prediction(options.scan)
    for filters in (2, 4):
        figures |= steps(64, filters) | steps(128, filters)
    report(figures, options.json)


if __name__ == "__main__":
    main()
