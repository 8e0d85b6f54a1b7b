"""Who takes part in a round, in which parts, and with what weight."""

from collections.abc import Mapping
from dataclasses import dataclass

Counts = Mapping[str, int]  # Declared records, by part.


@dataclass(frozen=True)
class Cohort:
    """In the survey nobody's parts are known, so all send everything.

    Later, a site without declared counts is a newcomer: it declares them and contributes from the next round.
    """

    step: int
    sites: tuple[str, ...]
    counts: Mapping[str, Counts]

    @property
    def contributors(self) -> tuple[str, ...]:
        return tuple(site for site in self.sites if self.step == 0 or site in self.counts)

    def is_cut_from(self, other: "Cohort") -> bool:
        """Whether this is `other` without some of its sites, and with nothing else changed."""
        same = self.step == 0 or all(
            self.counts[site] == other.counts.get(site) for site in self.contributors
        )
        return same and self.step == other.step and set(self.contributors) < set(other.contributors)

    def holders(self, part: str) -> tuple[str, ...]:
        return tuple(site for site in self.sites if part in self.counts.get(site, ()))

    def senders(self, part: str) -> tuple[str, ...]:
        return self.sites if self.step == 0 else self.holders(part)

    def records(self, part: str) -> int:
        return sum(self.counts[site][part] for site in self.holders(part))

    def weight(self, site: str, part: str) -> float:
        """The site's n_k/n. The survey comes before the counts, so there all sites weigh the same."""
        if self.step == 0:
            return 1 / len(self.sites)
        return self.counts[site][part] / self.records(part) if site in self.holders(part) else 0.0
