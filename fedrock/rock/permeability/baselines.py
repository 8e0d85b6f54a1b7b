"""What physics gives with no network, to set beside any model's scores."""

from collections.abc import Iterable

import numpy as np

from fedrock.federation.task import Local, Predictions
from fedrock.rock.permeability import guide, results
from fedrock.rock.permeability.model import Estimate
from fedrock.rock.permeability.samples import Rock, Samples
from fedrock.rock.permeability.settings import PermeabilitySettings


def guide_baselines(
    sites: Iterable[Local], blind: Local, settings: PermeabilitySettings
) -> dict[str, Predictions]:
    """The guide alone, and times the median ratio of truth to guide over all sites' samples, without noise."""
    ratios = []
    for samples in (Samples(local, settings) for local in sites):
        admitted = [entry.path for entry in samples.entries if not entry.failures]
        ratios += samples.each(_ratio, "Solving the guides", admitted)
    alone = results.predict(Samples(blind, settings), _alone, labelled=True)
    fitted = {"prediction": alone.columns["prediction"] * np.nanmedian(ratios)}
    return {"guide alone": alone, "guide times a constant": Predictions(fitted, alone.truth)}


def _alone(rock: Rock) -> Estimate:
    return Estimate(guide.solve(rock.connected, rock.periodic).permeability, None)


def _ratio(rock: Rock) -> float:
    return rock.permeability / _alone(rock).permeability if rock.connected.any() else np.nan
