"""YAML settings: read within limits, checked against a model, and edited without losing comments."""

import difflib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from fedrock import files
from fedrock.errors import DataError, UsageError

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_DEPTH = 20
MAX_YAML_NODES = 50_000  # With every alias expanded.

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """Base of everything that people write in YAML: frozen, finite, and with no unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_YAML_BYTES:
        raise UsageError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes, the limit for a settings file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_mapping(read_text(path), str(path))


def read_json(model: type[M], path: Path) -> M:
    """Read a file that fedrock wrote for itself."""
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError:
        raise DataError(
            f"{path} is damaged, or was written by a later release of fedrock. Restore it, or upgrade."
        ) from None


def write_json(path: Path, content: BaseModel) -> None:
    files.write(path, content.model_dump_json(indent=2) + "\n")


def parse_mapping(text: str, source: str) -> dict[str, Any]:
    content = _parse(text, source)
    if not isinstance(content, dict):
        raise UsageError(f"{source} must hold `key: value` lines.")
    return {str(key): value for key, value in content.items()}


def dump(content: Mapping[str, Any]) -> str:
    """YAML with a line for each key of the first two levels."""
    lines = []
    for key, value in content.items():
        if isinstance(value, dict) and value:
            lines += [f"{_flow(key)}:", *(f"  {_flow(name)}: {_flow(each)}" for name, each in value.items())]
        else:
            lines.append(f"{_flow(key)}: {_flow(value)}")
    return "\n".join(lines) + "\n"


def nested(changes: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`base` with dotted keys set."""
    content = dict(base or {})
    for key, value in changes.items():
        content = _nest(content, key.split("."), value)
    return content


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Split `dotted.key=YAML value`, as given to --set."""
    key, equals, value = assignment.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise UsageError(f"--set takes KEY=VALUE, such as privacy.epsilon=3, not {assignment!r}.")
    return key.strip(), _parse(value, f"--set {key}")


def validate(
    model: type[M], content: Any, source: str, *, under: str = "", beside: tuple[str, ...] = ()
) -> M:
    """Check `content`, which stands `under` a key of `source` and `beside` other known keys."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        prefix = f"{under}." if under else ""
        known = [*beside, *dotted_keys(model, prefix)]
        problems = []
        for problem in error.errors():
            key = (prefix + ".".join(map(str, problem["loc"]))).rstrip(".")
            if problem["type"] == "extra_forbidden":
                problems.append(unknown_key(key, known))
            else:
                cause = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{key}: {cause}" if key else cause)
        raise UsageError("\n".join(f"{source}: {problem}" for problem in problems)) from None


def unknown_key(key: str, known: list[str]) -> str:
    nested = [name for name in known if name.endswith(f".{key}")]
    nearest = nested or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)
    return f"unknown key `{key}`." + (f" The nearest known key is `{nearest[0]}`." if nearest else "")


def edit(text: str, changes: Mapping[str, Any]) -> str:
    """Set dotted keys in YAML text, keeping its comments and layout."""
    for key, value in changes.items():
        text = _edit(text if text.endswith("\n") else text + "\n", key.split("."), value)
    return text


def _edit(text: str, keys: list[str], value: Any) -> str:
    node: Any = yaml.compose(text, yaml.SafeLoader)
    start = 0
    while keys and isinstance(node, yaml.MappingNode) and not node.flow_style:
        found = next((pair for pair in node.value if pair[0].value == keys[0]), None)
        if found is None:
            indent = " " * node.value[0][0].start_mark.column
            at = text.index("\n", _end(node)) + 1 if indent else len(text)
            return f"{text[:at]}{indent}{keys[0]}: {_flow(_nest(None, keys[1:], value))}\n{text[at:]}"
        start, node, keys = text.index(":", found[0].end_mark.index) + 1, found[1], keys[1:]
    merged = _flow(_nest(yaml.safe_load(yaml.serialize(node)), keys, value))
    return f"{text[:start]}{' ' if start else ''}{merged}{text[_end(node) :]}"


def _end(node: yaml.Node) -> int:
    """Where a node's own text ends; a block's end mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(last, tuple) else last)
    return int(node.end_mark.index)


def _nest(old: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    old = old if isinstance(old, dict) else {}
    return {**old, keys[0]: _nest(old.get(keys[0]), keys[1:], value)}


def _flow(value: Any) -> str:
    plain = json.loads(json.dumps(value, default=str))
    style = '"' if "\\n" in json.dumps(plain) else None
    listed = yaml.safe_dump(
        [plain], default_flow_style=True, default_style=style, allow_unicode=True, width=MAX_YAML_BYTES
    )
    return listed.strip()[1:-1]


def _parse(text: str, source: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise UsageError(f"{source} is nested more than {MAX_YAML_DEPTH} deep.")
        _check_nodes(yaml.compose(text, yaml.SafeLoader), source)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).replace('in "<unicode string>", ', "")
        raise UsageError(f"{source} is not valid YAML: {cause}") from None


def _check_nodes(root: yaml.Node | None, source: str) -> None:
    pending, seen = [root], 1
    while pending:
        node, children = pending.pop(), []
        if isinstance(node, yaml.MappingNode):
            names = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in names:
                        raise UsageError(
                            f"{source}, line {key.start_mark.line + 1}: `{key.value}` is set twice."
                        )
                    names.add(key.value)
                children += [key, value]
        elif isinstance(node, yaml.SequenceNode):
            children = node.value
        pending += children
        seen += len(children)
        if seen > MAX_YAML_NODES:
            raise UsageError(f"{source} expands to more than {MAX_YAML_NODES:,} values. Remove its aliases.")


def dotted_keys(model: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from dotted_keys(kind, f"{prefix}{name}.")
