"""Each strategy against its paper's rule, written out plainly. A step takes all of a site's rows."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cosine_similarity

from fedrock.errors import UsageError
from fedrock.federation.task import public
from fedrock.neural import modules
from tests.neural.rounds import SILENT, SITES, federate, flat, mlp, network, normalised, squared

SHARES = [1 / 6, 3 / 6, 2 / 6]
ROUNDS, STEPS, RATE = 3, 4, 0.1


def first():
    return nn.utils.parameters_to_vector(modules.seeded(network(), mlp).parameters()).detach()


def hidden(w, inputs):
    return (inputs @ w[:15].view(5, 3).T + w[15:20]).tanh()


def error(w, data):
    return ((hidden(w, data[0]) @ w[20:25] + w[25] - data[1]) ** 2).mean()


def descend(w, objective, shift=0, steps=STEPS):
    for _ in range(steps):
        w = w.detach().requires_grad_()
        w = (w - RATE * (torch.autograd.grad(objective(w), w)[0] + shift)).detach()
    return w


def mean(values):
    return sum(share * value for share, value in zip(SHARES, values, strict=True))


def trained(w, penalty=lambda v, site: 0):
    return [descend(w, lambda v, i=i: error(v, SITES[i]) + penalty(v, i)) for i in range(3)]


def fedavg(w):
    for _ in range(ROUNDS):
        w = mean(trained(w))
    return w


def fedprox(w):
    for _ in range(ROUNDS):
        w = mean(trained(w, lambda v, site, w=w: 0.7 / 2 * (v - w).square().sum()))
    return w


def scaffold(x):
    c, own = 0, [0, 0, 0]
    for _ in range(ROUNDS):
        ys = [descend(x, lambda v, i=i: error(v, SITES[i]), c - own[i]) for i in range(3)]
        new = [c_i - c + (x - y) / (STEPS * RATE) for c_i, y in zip(own, ys, strict=True)]
        c, own, x = c + mean(new) - mean(own), new, mean(ys)
    return x


def fedsgd(w):
    pooled = tuple(map(torch.cat, zip(*SITES, strict=True)))
    return descend(w, lambda v: error(v, pooled), steps=ROUNDS)


def moon(w):
    last = [w] * 3
    for _ in range(ROUNDS):

        def contrast(v, site, w=w, last=last):
            z, shared, previous = (hidden(u, SITES[site][0]) for u in (v, w, last[site]))
            near, far = ((cosine_similarity(z, other) / 0.5).exp() for other in (shared, previous))
            return 5 * -(near / (near + far)).log().mean()

        last = trained(w, contrast)
        w = mean(last)
    return w


def fedadam(w):
    m, v = 0, 1e-3**2
    for _ in range(ROUNDS):
        change = mean(trained(w)) - w
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        w = w + 0.02 * m / (v.sqrt() + 1e-3)
    return w


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("rule", [fedavg, fedprox, scaffold, fedsgd, moon, fedadam])
def test_a_strategy_follows_its_update_rule(rule, private):
    own = {"proximal": 0.7, "contrast": 5, "server_learning_rate": 0.02}
    net = network(private, strategy=rule.__name__, epochs=STEPS, clip=1e3, **own)
    state, _ = federate(net, mlp, SITES, noise=SILENT if private else None)
    np.testing.assert_allclose(flat(state, "weights"), rule(first()), atol=2e-5)
    assert rule is fedavg or (rule(first()) - fedavg(first())).abs().max() > 1e-3


def test_fedsgd_ignores_the_batch_and_with_momentum_equals_pooled_training():
    settings = {"strategy": "fedsgd", "batch": 2, "momentum": 0.9, "optimizer": "adam"}
    pooled = [tuple(map(torch.cat, zip(*SITES, strict=True)))]
    apart, together = (federate(network(**settings), mlp, sites)[0] for sites in (SITES, pooled))
    np.testing.assert_allclose(flat(apart, "weights"), flat(together, "weights"), atol=1e-5)


def test_fedadams_moments_stay_with_the_server():
    state, _ = federate(network(strategy="fedadam"), mlp, SITES)
    assert len(state) == len(public(state)) + 4
    assert not any("adam" in key for key in public(state))


def test_fedbn_averages_all_but_the_normalisation_which_stays_at_each_site():
    net = network(strategy="fedbn", epochs=STEPS)
    models = [modules.seeded(net, normalised) for _ in SITES]
    for _ in range(ROUNDS):
        for model, data in zip(models, SITES, strict=True):
            for _ in range(STEPS):
                gradients = torch.autograd.grad(squared(model, *data).mean(), list(model.parameters()))
                for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                    parameter.data -= RATE * gradient
        shared = [key for key in models[0].state_dict() if not key.startswith("1.")]
        merged = {key: mean([model.state_dict()[key] for model in models]) for key in shared}
        for model in models:
            model.load_state_dict(merged, strict=False)
    state, memories = federate(net, normalised, SITES)
    assert [block.name for block in net.blocks(1, state)] == [f"network/update/{key}" for key in shared]
    for model, memory in zip(models, memories, strict=True):
        own = modules.load(net, normalised(), net.own_model(state, memory))
        torch.testing.assert_close(own.state_dict(), model.state_dict(), atol=1e-5, rtol=1e-4)


def test_fedbn_is_refused_under_privacy():
    with pytest.raises(UsageError, match="privacy=off"):
        network(private=True, strategy="FedBN")


def test_the_global_model_is_the_mean_of_the_sites_last_models():
    net = network()
    state, memories = federate(net, mlp, SITES)
    last = [flat(net.local_model(state, memory), "weights") for memory in memories]
    np.testing.assert_allclose(mean(last), flat(state, "weights"), atol=1e-6)
    assert np.abs(last[0] - last[1]).max() > 0.01
    assert net.local_model(state, {}) is None
