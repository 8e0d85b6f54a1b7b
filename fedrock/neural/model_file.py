"""The user's own file: its `model`, `dataset` and `loss`."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrock.errors import DataError, FedrockError, UsageError
from fedrock.settings import unknown_key

MAX_MODEL_FILE_BYTES = 16 * 2**20

_MODULE = "fedrock_model_file"


class ModelFile:
    """Runs the file when first used. What its code raises becomes a `DataError` that names the line."""

    def __init__(self, path: Path, options: Mapping[str, Any]) -> None:
        self.path, self._options = path, options
        self._vectorise = True

    def model(self) -> nn.Module:
        with self.running("building the model"):
            module = self._functions["model"]()
        if not isinstance(module, nn.Module):
            raise DataError(
                f"{self.path}: model() must return a torch.nn.Module, not {type(module).__name__}."
            )
        return module

    def dataset(self, data: Path) -> Any:
        with self.running(f"reading {data}"):
            return self._functions["dataset"](data)

    def losses(self, module: nn.Module, *batch: Tensor) -> Tensor:
        *inputs, target = batch
        with self.running("computing the loss"):
            output = module(*inputs)
            if "loss" not in self._functions:
                return self._usual_losses(output, target)
            if len(target) == 1:
                return self._mean_loss(output, target)[None]
            return self._own_losses(output, target)

    @contextmanager
    def running(self, doing: str) -> Iterator[None]:
        try:
            yield
        except FedrockError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(self.path)]
            raise DataError(
                f"{self.path}{''.join(lines[-1:])}: {type(error).__name__} while {doing}: {error}\n"
                "Mend the model file or the data; --verbose shows the traceback."
            ) from error

    @cached_property
    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        """Each function that the file defines, with the plan's options that it names."""
        defined = self._run()
        for name, call in (("model", "model()"), ("dataset", "dataset(path)")):
            if not callable(defined.get(name)) or isinstance(defined[name], nn.Module):
                raise DataError(f"{self.path} must define the function {call}. See docs/own-model.md.")
        functions, known = {}, set()
        for name, given in (("model", 0), ("dataset", 1), ("loss", 2)):
            if name in defined:
                accepted = self._accepted(defined[name], given)
                options = {key: self._options[key] for key in accepted if key in self._options}
                functions[name] = partial(defined[name], **options)
                known.update(accepted)
        for key in self._options.keys() - known:
            nearest = unknown_key(f"options.{key}", [f"options.{name}" for name in known])
            raise UsageError(f"No function of {self.path} takes this option of the plan: {nearest}")
        return functions

    def _accepted(self, function: Any, given: int) -> list[str]:
        if isinstance(function, nn.Module):  # Such as `loss = nn.L1Loss()`.
            return []
        parameters = list(inspect.signature(function).parameters.values())[given:]
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            return list(self._options)
        return [parameter.name for parameter in parameters]

    def _run(self) -> dict[str, Any]:
        if not self.path.is_file() or self.path.stat().st_size > MAX_MODEL_FILE_BYTES:
            raise DataError(
                f"{self.path} must be a Python file of at most {MAX_MODEL_FILE_BYTES:,} bytes. Check --model."
            )
        # Not an import, which could run a cached .pyc in place of the text that was reviewed and pinned.
        module = sys.modules[_MODULE] = ModuleType(_MODULE)
        module.__file__ = str(self.path)
        with self.running("loading it"):
            exec(compile(self.path.read_bytes(), self.path, "exec"), vars(module))
        return vars(module)

    def _mean_loss(self, output: Any, target: Tensor) -> Tensor:
        loss: Tensor = self._functions["loss"](output, target).mean()
        return loss

    def _own_losses(self, output: Any, target: Tensor) -> Tensor:
        """The user's loss sees one record at a time, so it may reduce as it likes and cannot mix records."""

        def one(own: Any, label: Tensor) -> Tensor:
            return self._mean_loss(_each(own, lambda tensor: tensor[None]), label[None])

        if self._vectorise:
            try:
                losses: Tensor = torch.vmap(one, randomness="different")(output, target)
                return losses
            except (RuntimeError, ValueError):
                self._vectorise = False
        return torch.stack([one(_each(output, itemgetter(row)), label) for row, label in enumerate(target)])

    def _usual_losses(self, output: Any, target: Tensor) -> Tensor:
        if isinstance(output, Tensor) and are_classes(output, target):
            target = target.reshape(len(output), *output.shape[2:]).long()
            known = target >= 0
            losses = functional.cross_entropy(output, target.clamp(min=0), reduction="none")
        elif isinstance(output, Tensor) and output.squeeze().shape == target.squeeze().shape:
            known = ~target.isnan()
            losses = (output.reshape(target.shape) - target.to(output.dtype).nan_to_num()).square()
        else:
            found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise DataError(
                f"{self.path}: the model's output ({found}) does not match the targets "
                f"(shape {tuple(target.shape)}). Make them agree, or define loss(output, target)."
            )
        # Records without any label are left out beforehand; a field may still lack some of its values.
        return losses if losses.dim() == 1 else (losses * known).flatten(1).sum(1) / known.flatten(1).sum(1)


def are_classes(output: Tensor, target: Tensor) -> bool:
    """Whether the targets are class numbers, and the output's second dimension has a score for each class."""
    several = output.dim() > 1 and output.shape[1] > 1
    return several and not target.is_floating_point() and output.numel() == target.numel() * output.shape[1]


def _each(output: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Apply `change` to a tensor, or to those of a tuple, list or dict."""
    if isinstance(output, Mapping):
        return {name: _each(part, change) for name, part in output.items()}
    if isinstance(output, tuple | list):
        parts = [_each(part, change) for part in output]
        return getattr(output, "_make", tuple)(parts)
    return change(output) if isinstance(output, Tensor) else output
