"""Between a torch module and a network's state."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from fedrock import machine
from fedrock.errors import DataError
from fedrock.federation.task import State
from fedrock.neural.layout import DTYPES, MAX_TENSORS, TRAINED, Entry, Layout, Role
from fedrock.neural.network import Mutable, Network

log = logging.getLogger(__name__)

_NORMALISATION = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def device() -> torch.device:
    """This process's GPU if there is one, else the processor."""
    if torch.cuda.is_available():
        return torch.device("cuda", machine.rank()[0] % torch.cuda.device_count())
    return torch.device("cpu")


def mixed_precision(where: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it. float16 would need a loss scale, which one record could change."""
    enabled = where.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(where.type, torch.bfloat16, enabled)


def seeded(network: Network, build: Callable[[], nn.Module]) -> nn.Module:
    """Build from the plan's seed, so that even random constants outside the state dict agree at all sites."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(network.plan.seed)
        return build()


def first_state(network: Network, build: Callable[[], nn.Module]) -> Mutable:
    """Build the model from the plan's seed, and check that the plan can train it."""
    module = seeded(network, build)
    layout = describe(network, module)
    if network.training.strategy == "fedbn" and not layout.of(Role.LOCAL_WEIGHT, Role.LOCAL_BUFFER):
        log.warning("The model has no normalisation layer to keep at the sites, so FedBN is FedAvg here.")
    weights = read(module, layout.entries)
    for name, values in weights.items():
        if np.isnan(values).any():
            raise DataError(f"The model's `{name}` starts as NaN. Initialise every tensor.")
    return network.start(layout, weights)


def describe(network: Network, module: nn.Module) -> Layout:
    """Give every key of the state dict its role, or refuse the model with a remedy."""
    private = network.plan.privacy is not None
    if private:
        _refuse_batch_statistics(module)
    names: dict[int, list[str]] = {}
    tensors = module.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        _check_tensor(name, tensor)
        names.setdefault(id(tensor), []).append(name)
    _refuse_shared_memory({name: tensors[name] for name, *_ in names.values()})
    local = {
        id(tensor)
        for layer in module.modules()
        if network.training.strategy == "fedbn" and isinstance(layer, _NORMALISATION)
        for tensor in (*layer.parameters(), *layer.buffers())
    }
    entries = []
    for name, *aliases in names.values():
        tensor = tensors[name]
        role = _role(tensor, private=private, local=id(tensor) in local)
        entries.append(
            Entry(
                name=name, shape=tuple(tensor.shape), dtype=_dtype(tensor), role=role, aliases=tuple(aliases)
            )
        )
    layout = Layout(entries=tuple(entries))
    if not layout.of(Role.WEIGHT):
        raise DataError("The model has no shared parameter to train. Give it one with requires_grad=True.")
    if len(tensors) > MAX_TENSORS:
        raise DataError(f"The model has {len(tensors):,} tensors; the limit is {MAX_TENSORS:,}.")
    return layout


def widen(module: nn.Module) -> nn.Module:
    """Move the module to this machine's device, in float32, or in float64 if it has such a parameter."""
    double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point() and tensor.dtype != torch.float64:
            tensor.data = tensor.data.to(torch.float64 if double else torch.float32)
    return module.to(device())


def load(network: Network, module: nn.Module, state: State) -> nn.Module:
    """The module with the state's weights, widened, on this machine's device and in evaluation mode."""
    tensors = widen(module).state_dict()
    own = (
        Entry(name=name, shape=tuple(tensor.shape), dtype=_dtype(tensor)) for name, tensor in tensors.items()
    )
    network.layout(state).require_fit(Layout(entries=tuple(own)), "The weights")
    for name, values in network.weights(state).items():
        tensors[name].copy_(as_tensor(values))
    return module.eval()


def read(module: nn.Module, entries: list[Entry] | tuple[Entry, ...]) -> Mutable:
    """Copies of these tensors, by name."""
    tensors = module.state_dict()
    return {
        e.name: tensors[e.name].to("cpu", getattr(torch, e.wide.name), copy=True).numpy() for e in entries
    }


def flatten(module: nn.Module, layout: Layout) -> tuple[Tensor, dict[str, nn.Parameter]]:
    """Make the trained parameters views of one vector, so that a step is a few operations on it."""
    parameters = {entry.name: module.get_parameter(entry.name) for entry in layout.of(*TRAINED)}
    vector = nn.utils.parameters_to_vector(p.detach().contiguous() for p in parameters.values())
    nn.utils.vector_to_parameters(vector, parameters.values())
    return vector, parameters


def place(batch: tuple[Tensor, ...], like: Tensor) -> tuple[Tensor, ...]:
    """The batch on the device of a parameter, with its floating-point tensors in that one's dtype."""
    return tuple(part.to(like.device, like.dtype if part.is_floating_point() else None) for part in batch)


def as_tensor(values: NDArray[np.generic]) -> Tensor:
    """The state may be mapped read-only from a bundle, which torch cannot share."""
    return torch.from_numpy(values if values.flags.writeable else values.copy())


def _role(tensor: Tensor, *, private: bool, local: bool) -> Role:
    if not tensor.numel():
        return Role.FIXED
    if not isinstance(tensor, nn.Parameter):
        return Role.FIXED if private else Role.LOCAL_BUFFER if local else Role.BUFFER
    if not tensor.requires_grad:
        return Role.FIXED
    return Role.LOCAL_WEIGHT if local else Role.WEIGHT


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise DataError(f"The model's `{name}` is not a tensor, so it cannot travel. Keep it in a buffer.")
    if nn.parameter.is_lazy(tensor):
        raise DataError(f"The model's `{name}` has no shape yet. Replace the lazy layer with a sized one.")
    if _dtype(tensor) not in DTYPES.values() or tensor.layout != torch.strided:
        raise DataError(f"The model's `{name}` is sparse or of dtype {_dtype(tensor)}. Use dense float32.")


def _refuse_shared_memory(tensors: dict[str, Tensor]) -> None:
    first: dict[int, str] = {}
    for name, tensor in tensors.items():
        if tensor.numel() and first.setdefault(tensor.data_ptr(), name) != name:
            raise DataError(
                f"The model's `{first[tensor.data_ptr()]}` and `{name}` are separate tensors over the same "
                "memory. To tie them assign the parameter itself (b.weight = a.weight); otherwise clone it."
            )


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, _BatchNorm):
            raise DataError(
                f"The model's `{name}` is batch norm, which mixes records and stores their statistics "
                "without noise. Replace it with torch.nn.GroupNorm or LayerNorm, or set privacy=off."
            )
        if isinstance(layer, _NormBase) and layer.track_running_stats:
            raise DataError(
                f"The model's `{name}` stores statistics of the records without noise. "
                "Create it with track_running_stats=False."
            )
