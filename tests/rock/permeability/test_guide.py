import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fedrock.errors import DataError
from fedrock.rock import limits
from fedrock.rock.clusters import remove_isolated
from fedrock.rock.permeability import guide, multigrid
from fedrock.rock.permeability.features import describe
from tests.rock.permeability.rocks import blobs


def reference(fluid, periodic):
    """The two problems, assembled plainly and factorised."""
    count = fluid.sum()
    numbers = np.full(fluid.shape, -1)
    numbers[fluid] = np.arange(count)
    pairs = []
    for axis in range(3):
        ahead = np.roll(numbers, -1, axis)
        if not (periodic and axis):
            np.moveaxis(ahead, axis, 0)[-1] = -1
        pairs.append(np.stack([numbers, ahead])[:, fluid & (ahead >= 0)])
    one, other = np.concatenate(pairs, 1)
    inlet, outlet = (np.isin(np.arange(count), numbers[end]).astype(float) for end in (0, -1))

    def matrix(weights, leaks):
        links = sparse.coo_array((weights, (one, other)), shape=(count, count))
        links = links + links.T
        return (sparse.diags_array(links.sum(1) + leaks) - links).tocsc()

    walls = 6 - np.bincount(np.concatenate([one, other]), minlength=count) - inlet - outlet
    w = spsolve(matrix(np.ones(len(one)), 2 * walls), 1 - (walls > 0) / 4)
    pressure = spsolve(matrix(2 / (1 / w[one] + 1 / w[other]), 2 * w * (inlet + outlet)), 2 * w * inlet)
    return (2 * w * outlet * pressure).sum() * len(fluid) / fluid[0].size


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("shape", "porosity"),
    [((24, 20, 28), 0.4), ((21, 19, 23), 0.35), ((32, 30, 26), 0.17), ((4, 40, 37), 0.5)],
)
def test_multigrid_agrees_with_a_direct_solve(shape, porosity, periodic, monkeypatch):
    monkeypatch.setattr(multigrid, "DIRECT_NODES", 10)
    fluid = remove_isolated(blobs(shape, porosity=porosity), periodic=periodic)
    assert guide.solve(fluid, periodic).permeability == pytest.approx(reference(fluid, periodic), rel=2e-3)


@pytest.mark.parametrize("width", [2, 3, 8])
def test_a_slit_has_the_solvers_value_and_no_defect(width):
    fluid = np.zeros((12, 10, 6), bool)
    fluid[:, 1 : 1 + width] = True
    solved = guide.solve(fluid, periodic=True)
    assert solved.permeability == pytest.approx(fluid.mean() * (width**2 + 0.5) / 12, rel=1e-5)
    assert describe(solved).features[:, 0].max() < 1e-3


def test_every_slice_carries_the_same_flow_and_it_is_what_is_dissipated():
    solved = guide.solve(remove_isolated(blobs(28)))
    described = describe(solved)
    by_slice = solved.dense(described.velocities[:, 0]).mean((1, 2))
    assert by_slice == pytest.approx(solved.permeability, rel=1e-2)
    assert solved.dense(described.dissipation).mean() == pytest.approx(solved.permeability, rel=1e-4)


def test_voxel_noise_and_a_single_narrow_throat_converge():
    noise = remove_isolated(np.random.default_rng(0).random((30, 30, 30)) < 0.34)
    chambers = np.ones((24, 20, 20), bool)
    chambers[12] = False
    chambers[12, 9, 9] = True
    for fluid in (noise, chambers):
        solved = guide.solve(fluid)
        assert solved.permeability == pytest.approx(reference(fluid, False), rel=3e-3)
        assert np.isfinite(describe(solved).features).all()


def test_a_sample_too_large_for_memory_is_refused(monkeypatch):
    fluid = remove_isolated(blobs())
    monkeypatch.setattr(limits, "memory", lambda: 1e4)
    with pytest.raises(DataError, match="rock prepare"):
        guide.solve(fluid)
