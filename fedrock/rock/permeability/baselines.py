"""What physics gives with no network, to set beside any model's scores."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from fedrock.federation.task import Local, Predictions
from fedrock.rock.permeability import guide, results
from fedrock.rock.permeability.model import Estimate, Estimator
from fedrock.rock.permeability.samples import Rock, Samples
from fedrock.rock.permeability.settings import PermeabilitySettings


def guide_baselines(
    sites: Iterable[Local], blind: Local, settings: PermeabilitySettings
) -> dict[str, Predictions]:
    """The guide alone, and times the median ratio of truth to guide at all sites, without noise.

    Without its term for walls the guide errs more, but more evenly in some rocks, so both are fitted.
    """
    bodies, judged = [Samples(local, settings) for local in sites], Samples(blind, settings)
    baselines: dict[str, Predictions] = {}
    for name, wall_source in (("guide", guide.WALL_SOURCE), ("guide without wall term", 1.0)):
        estimator, ratios = partial(_estimate, wall_source), []
        for samples in bodies:
            admitted = [entry.path for entry in samples.entries if not entry.failures]
            ratios += samples.each(partial(_ratio, estimator), "Solving the guides", admitted)
        alone = results.predict(judged, estimator, labelled=True)
        baselines.setdefault("guide alone", alone)
        fitted = {"prediction": alone.columns["prediction"] * np.nanmedian(ratios)}
        baselines[f"{name} times a constant"] = Predictions(fitted, alone.truth)
    return baselines


def _estimate(wall_source: float, rock: Rock) -> Estimate:
    return Estimate(guide.solve(rock.connected, rock.periodic, wall_source).permeability, None)


def _ratio(estimator: Estimator, rock: Rock) -> float:
    return rock.permeability / estimator(rock).permeability if rock.connected.any() else np.nan
