"""A slice of a predicted field beside the solver's."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from fedrock.rock.permeability.model import Estimate
from fedrock.rock.permeability.samples import Rock


def velocity_slices(rock: Rock, estimate: Estimate) -> Figure:
    """The slice along the flow that carries the most of it. Solid is grey."""
    assert estimate.velocity is not None
    row = int(rock.velocity.sum((0, 2)).argmax())
    solid = ~np.moveaxis(rock.volume.pore, rock.flow.axis, 0)[:, row].T
    true, predicted = rock.velocity[:, row].T, estimate.velocity[:, row].T
    peak = float(true.max())
    panels = (
        (f"Solver: k = {rock.permeability:.3g} voxel²", true, "viridis", 0.0),
        (f"Predicted: k = {estimate.permeability:.3g} voxel²", predicted, "viridis", 0.0),
        ("Predicted less solver", predicted - true, "RdBu_r", -peak),
    )
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (title, values, colours, low) in zip(figure.subplots(1, 3), panels, strict=True):
        palette = colormaps[colours].with_extremes(bad="0.7")
        image = axes.imshow(np.ma.masked_array(values, solid), cmap=palette, vmin=low, vmax=peak)
        axes.set(title=title, xlabel="flow →", xticks=[], yticks=[])
        axes.grid(False)
        figure.colorbar(image, ax=axes, shrink=0.8, label="voxel²")
    return figure
