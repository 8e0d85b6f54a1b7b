"""What the rock commands start from: the study's, or in a site's workspace its own and its plan's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fedrock.rock.gates import STUDY_GATES, Conditions, Gates
from fedrock.rock.section import RockSection
from fedrock.settings import validate

if TYPE_CHECKING:
    from fedrock.federation.plan import Plan


@dataclass(frozen=True)
class Defaults:
    data: tuple[Path, ...] = ()
    section: RockSection = field(default_factory=RockSection)
    gates: Gates = STUDY_GATES
    flow: Conditions = field(default_factory=Conditions)
    planned: bool = False  # Whether the gates and the flow are a plan's.

    @classmethod
    def at(cls, root: Path) -> Self:
        if not (root / "site.yaml").is_file():
            return cls()
        from fedrock.federation.site_folder import SiteFolder

        site = SiteFolder(root)
        own = cls(tuple(map(site.path, site.settings.data)), site.section("rock", RockSection))
        current = site.current()
        return own.under(current.charter.plan) if current else own

    def under(self, plan: "Plan") -> Self:
        """With the gates and flow conditions of a plan."""
        return replace(
            self,
            planned=True,
            gates=validate(Gates, plan.settings.get("gates") or {}, "the plan", under="gates"),
            flow=validate(Conditions, plan.settings.get("flow") or {}, "the plan", under="flow"),
        )
