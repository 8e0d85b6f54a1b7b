import copy

import numpy as np
import pytest
import torch

from fedrock.federation.task import Total
from fedrock.porosity.fusion import alignment, inference
from fedrock.porosity.fusion.gate import Gate
from fedrock.porosity.fusion.resnet import ResNet
from fedrock.porosity.fusion.weighting import Errors, inverse_variance

ANCHORS = alignment.anchors((32, 5), seed=0)


@pytest.fixture
def resnet():
    torch.manual_seed(0)
    return ResNet((32, 5), 4, (1, 1), 0.2).eval()


def test_the_full_size_body_is_resnet_18():
    model = ResNet((128, 128), 64, (2, 2, 2, 2), 0.1)
    # The published 11,689,512, less its classifier and two colour channels, plus the stem's bias.
    body = sum(p.numel() for part in (model.stem, model.blocks) for p in part.parameters())
    assert body == 11_689_512 - 513_000 - 2 * 64 * 49 + 64
    assert [tuple(stage.shape[1:]) for stage in model.maps(torch.zeros(1, 128, 128))] == [
        (64, 32, 32), (128, 16, 16), (256, 8, 8), (512, 4, 4)
    ]  # fmt: skip


@pytest.mark.parametrize("shape", [(8, 1), (33, 4), (65, 3), (16, 64)])
def test_any_patch_shape_gives_one_value_a_patch(shape):
    model = ResNet(shape, 3, (1, 2, 1, 1, 1), 0.1).eval()
    assert np.isfinite(inference.read(model, np.ones((2, *shape), np.float32)).spread).tolist() == [True] * 2


def test_a_reading_depends_on_its_own_patch_alone(resnet):
    together, alone = (inference.read(resnet, ANCHORS.numpy()[rows]) for rows in (slice(None), slice(9, 10)))
    assert alone.mean == pytest.approx(together.mean[9], abs=1e-5)
    assert alone.spread == pytest.approx(together.spread[9], rel=1e-3)


def test_the_spread_is_that_of_real_dropout(resnet):
    spread = inference.read(resnet, ANCHORS.numpy()).spread
    with torch.no_grad():
        sampled = torch.stack([resnet.train().read_out(resnet.scales(ANCHORS)) for _ in range(50)]).var(0)
    assert spread.mean() == pytest.approx(float(sampled.mean()), rel=0.3)


def test_grad_cam_is_brightest_near_the_labelled_sample(resnet):
    heat = inference.grad_cam(resnet, ANCHORS.numpy()).mean(axis=(0, 2))
    assert heat[14:19].mean() > 5 * heat[:6].mean()


def test_procrustes_undoes_a_rotation_and_changes_no_prediction(resnet):
    rotated, (turn, _) = copy.deepcopy(resnet), torch.linalg.qr(torch.randn(16, 16))
    target = alignment.embedding(resnet, ANCHORS)
    alignment.align(rotated, ANCHORS, target @ turn)
    assert (alignment.embedding(rotated, ANCHORS) - target).norm() > target.norm() / 2
    alignment.align(rotated, ANCHORS, target)
    assert (alignment.embedding(rotated, ANCHORS) - target).norm() < target.norm() / 10
    assert torch.allclose(rotated(ANCHORS), resnet(ANCHORS), atol=1e-5)


def test_an_untrained_gate_is_the_inverse_variance_blend():
    trees, network, share = torch.tensor([[1.0, -2.0], [3.0, 2.0], [0.75, 0.5]])
    fused = Gate(6, (4, 2))(torch.randn(2, 6), torch.randn(2, 6), trees, network, share, 1 + share)
    assert fused.tolist() == pytest.approx([2.625, 0.0], abs=1e-6)


def measured(errors, noise=0.0, **sizes):
    draws, histograms = np.random.default_rng(0).standard_normal(5000), vars(errors)
    counts = {histograms[name].name: histograms[name].count(size * draws) for name, size in sizes.items()}
    sigma = {name: noise for name in counts if name != errors.trees.name}
    return errors.start() | errors.advance(Total(counts, sigma, {}, {}))


def test_a_network_never_tried_on_a_held_out_well_gets_no_weight():
    errors = Errors.within(0.5)
    share, stretch = errors.weights(measured(errors, trees=0.05, network=np.nan), np.ones(1), label=0.003)
    assert (share[0], stretch[0]) == (1, 1)


def test_the_surer_branch_gets_the_larger_weight():
    errors = Errors.within(0.5)
    state = measured(errors, trees=0.02, network=0.04, spread=0.01)
    (usual, unsure), _ = errors.weights(state, np.array([1, 4]) * 0.00674**2, label=1)
    assert (usual, unsure) == pytest.approx((0.8, 10 / 11), abs=0.02)


def test_a_branch_that_only_gives_the_mean_leaves_the_other_as_it_is():
    share, stretch = inverse_variance(0.2, np.array([1.0]), label=1.0)
    assert (share[0], share[0] * stretch[0]) == pytest.approx((5 / 6, 1))


def test_an_interval_lost_in_noise_is_withheld_or_widened():
    errors, shares = Errors.within(0.5), np.array([1, 0.8, 0])
    clear, noisy = (measured(errors, noise, trees=0.02, network=0.04, fused=0.01) for noise in (10, 100))
    assert errors.half_widths(clear, shares, 0.95) / 1.96 == pytest.approx([0.02, 0.01, 0.04], rel=0.05)
    assert errors.half_widths(noisy, shares, 0.95) / 1.96 == pytest.approx(
        [0.02, 0.02, np.nan], rel=0.05, nan_ok=True
    )
