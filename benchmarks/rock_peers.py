"""Time one peer on a saved pore space. `benchmarks/rock.py` runs this in the peer's own environment."""

import importlib.util
import json
import sys
import time

import numpy as np


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def quantimpy(pore):
    from quantimpy import minkowski

    padded = np.pad(pore, 1)
    seconds, values = min(
        (timed(lambda: minkowski.functionals(padded)) for _ in range(3)), key=lambda run: run[0]
    )
    return {"seconds": seconds, "values": np.multiply(values[:3], [1, 8, 2 * np.pi**2]).tolist()}


def dpm_tools(pore):
    # The package's own start-up imports its 3-D viewer and downloader, which the metrics do not need.
    sys.modules["dpm_tools"] = importlib.util.module_from_spec(importlib.util.find_spec("dpm_tools"))
    from dpm_tools import metrics

    image = pore.astype(np.uint8)
    metrics.minkowski_functionals(image[:16, :16, :16])  # Compiles.
    seconds, (_, (radii, saturation, _), _) = timed(
        lambda: (
            metrics.minkowski_functionals(image),
            metrics.morph_drain(image),
            metrics.heterogeneity_curve(image),
        )
    )
    return {"seconds": seconds, "radii": radii.tolist(), "saturation": saturation.tolist()}


def porespy(pore, radii):
    import porespy

    porespy.settings.ncores, porespy.settings.tqdm["disable"] = 1, True

    def drain(method, image):
        inlets = np.zeros_like(image)
        inlets[0] = True
        return method(image, inlets=inlets, steps=json.loads(radii), smooth=False)

    seconds = {}
    for method in (porespy.simulations.drainage_dt, porespy.simulations.drainage_bf):
        drain(method, pore[:48, :48, :48].copy())  # Compiles.
        seconds[method.__name__], _ = timed(lambda method=method: drain(method, pore))
    return seconds


if __name__ == "__main__":
    peer, path, *rest = sys.argv[1:]
    print(
        json.dumps(
            {"quantimpy": quantimpy, "dpm_tools": dpm_tools, "porespy": porespy}[peer](np.load(path), *rest)
        )
    )
