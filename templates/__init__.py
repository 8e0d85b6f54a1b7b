"""Commented plans, workspace settings, scheduler files and the report page."""

from pathlib import Path

FOLDER = Path(__file__).parent


def plans() -> dict[str, Path]:
    """The built-in plans by name."""
    return {path.stem: path for path in sorted((FOLDER / "plans").glob("*.yaml"))}
