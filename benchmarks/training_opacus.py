"""Opacus's side of benchmarks/training.py: the seconds of an epoch, in its fastest mode for the model."""

import json
import warnings

import torch
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset
from training_models import CASES, CLIP, LEARNING_RATE, MOMENTUM, NOISE, data, seconds


def measure(case, mode):
    build, shape, batch = CASES[case]
    module, criterion, (inputs, targets) = build(), torch.nn.MSELoss(), data(shape)
    module, optimizer, *own, loader = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.SGD(module.parameters(), LEARNING_RATE, MOMENTUM),
        criterion=criterion,
        data_loader=DataLoader(TensorDataset(inputs, targets), batch),
        noise_multiplier=NOISE,
        max_grad_norm=CLIP,
        grad_sample_mode=mode,
    )
    criterion = own[0] if own else criterion

    def epoch(batches):
        for rows, labels in batches:
            optimizer.zero_grad()
            criterion(module(rows), labels).backward()
            optimizer.step()

    def indexed():
        for _ in range(len(loader)):
            chosen = (torch.rand(len(inputs)) < batch / len(inputs)).nonzero()[:, 0]
            yield inputs[chosen], targets[chosen]

    return seconds(lambda: epoch(loader)), seconds(lambda: epoch(indexed()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    times = {case: [measure(case, mode) for mode in ("hooks", "ghost", "ew")] for case in CASES}
    print(json.dumps({case: list(map(min, zip(*modes, strict=True))) for case, modes in times.items()}))
