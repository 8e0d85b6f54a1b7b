"""Train one model across air-gapped organisations by exchanging files. See docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrock.errors import DataError, FedrockError, Refused, UsageError, Waiting
    from fedrock.federation.inspection import inspect
    from fedrock.federation.local import Federation
    from fedrock.federation.models import Model
    from fedrock.federation.server import Server
    from fedrock.federation.site import Site
    from fedrock.federation.statement import statement
    from fedrock.federation.status import status
    from fedrock.federation.task import Local
    from fedrock.federation.templates import load_plan
    from fedrock.federation.verifying import verify

__all__ = [
    "DataError", "Federation", "FedrockError", "Local", "Model", "Refused", "Server", "Site", "UsageError",
    "Waiting", "inspect", "load_plan", "statement", "status", "verify",
]  # fmt: skip

_HOMES = {
    "Federation": "local", "Local": "task", "Model": "models", "Server": "server", "Site": "site",
    "inspect": "inspection", "load_plan": "templates", "statement": "statement", "status": "status",
    "verify": "verifying",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a command which needs little starts quickly.
    if name not in __all__:
        raise AttributeError(f"module 'fedrock' has no attribute {name!r}")
    home = f"fedrock.federation.{_HOMES[name]}" if name in _HOMES else "fedrock.errors"
    return getattr(importlib.import_module(home), name)
