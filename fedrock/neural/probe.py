"""Trying a model on a few records, to refuse before round 0 what DP-SGD could not protect."""

import hashlib

import torch
from torch import Tensor, nn

from fedrock.errors import DataError
from fedrock.neural.data import Batch
from fedrock.neural.gradients import Gradients


def fingerprints(module: nn.Module) -> dict[str, bytes]:
    tensors = (*module.named_buffers(), *module.named_parameters())
    return {name: _fingerprint(tensor) for name, tensor in tensors}


def refuse_memory(gradients: Gradients, batch: Batch, before: dict[str, bytes]) -> None:
    """Refuse a model in which one record leaves a trace that a later record's gradient could carry."""
    module = gradients.module.train()
    first, last = (tuple(part[index][None] for part in batch) for index in (0, -1))
    losses = [_seeded_losses(gradients, record) for record in (first, last, first)]
    for name, after in fingerprints(module).items():
        if before.get(name) != after:
            raise DataError(
                f"The model changes `{name}` as it runs, which lets records into it without noise. "
                "Make it a constant or a trained parameter, or set privacy=off."
            )
    if not _close(losses[0], losses[2]):
        raise DataError(
            "The model gives a record another loss the second time, so it remembers what it has seen or "
            "draws random numbers without torch. Remove that state and use torch.rand, or set privacy=off."
        )


def refuse_mixing(gradients: Gradients, batch: Batch) -> None:
    """Training would show such a model one record at a time, and so teach it something else."""
    gradients.module.eval()
    finite = _seeded_losses(gradients, batch).isfinite()
    batch = tuple(part[finite] for part in batch)
    if len(batch[0]) < 2:
        return
    # Two batches of one shape draw the same random numbers, and differ only in the first record's company.
    alone = tuple(part[:1].expand_as(part).clone() for part in batch)
    if not _close(_seeded_losses(gradients, batch)[0], _seeded_losses(gradients, alone)[0]):
        raise DataError(
            "A record's loss depends on the other records of its batch, which DP-SGD cannot allow. "
            "Take no mean or maximum over the first dimension in the model or the loss, or set privacy=off."
        )


def _seeded_losses(gradients: Gradients, batch: Batch) -> Tensor:
    where = gradients.vector.device
    with torch.no_grad(), torch.random.fork_rng([where] if where.type == "cuda" else []):
        torch.manual_seed(0)
        return gradients.losses(*batch)


def _close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=2e-2 if first.is_cuda else 1e-4, atol=1e-7, equal_nan=True)


def _fingerprint(tensor: Tensor) -> bytes:
    return hashlib.blake2b(tensor.detach().cpu().contiguous().numpy().reshape(-1).view("u1").data).digest()
