"""Plans from a built-in template or from the user's own file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedrock import settings, templates
from fedrock.errors import UsageError
from fedrock.federation.plan import Plan


def plan_text(template: str | Path, changes: Mapping[str, Any] | None = None) -> str:
    """The YAML of a template or a file, comments kept, with dotted keys changed."""
    built_in = templates.plans()
    path = built_in.get(str(template).lower(), Path(template))
    if not path.is_file():
        raise UsageError(f"{template} is neither a file nor a template. Templates: {', '.join(built_in)}.")
    text = settings.read_text(path)
    settings.parse_mapping(text, str(template))
    return settings.edit(text, changes or {})


def parse_plan(text: str, source: str) -> Plan:
    return settings.validate(Plan, settings.parse_mapping(text, source), source)


def load_plan(template: str | Path, changes: Mapping[str, Any] | None = None) -> Plan:
    """The plan of a template or a file, with dotted keys changed."""
    return parse_plan(plan_text(template, changes), str(template))
