"""A site's own policy, and the rules by which it refuses a plan or a cohort. Nothing here touches a file."""

from collections.abc import Collection
from typing import Annotated

from pydantic import BeforeValidator, Field

from fedrock.errors import Refused
from fedrock.federation.cohort import Cohort
from fedrock.federation.plan import Plan
from fedrock.settings import Settings

OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value or [])


class Policy(Settings):
    max_epsilon: float = Field(default=8, gt=0)
    delta: float = Field(default=1e-5, gt=0, lt=1)
    unit: str | None = None
    min_sites: int = Field(default=2, ge=2)
    allow_absences: bool = False
    allow_shared_noise: bool = False
    allow_alone: Annotated[tuple[str, ...], OneOrMany] = ()
    approval: Annotated[tuple[str, ...], OneOrMany] = ()

    def check_plan(self, plan: Plan, unit: str, *, allow_no_privacy: bool) -> None:
        problems = []
        if plan.privacy is None:
            if not allow_no_privacy:
                problems.append("it has privacy=off; to send updates without noise, pass --allow-no-privacy")
        else:
            epsilon, delta = plan.privacy.epsilon, plan.privacy.delta
            if epsilon > self.max_epsilon:
                problems.append(f"its epsilon {epsilon:g} is above policy.max_epsilon, {self.max_epsilon:g}")
            if delta > self.delta:
                problems.append(f"its delta {delta:g} is above policy.delta, {self.delta:g}")
            if plan.privacy.noise == "shared" and not self.allow_shared_noise:
                problems.append("its shared noise trusts the other sites; see policy.allow_shared_noise")
        if self.unit and self.unit.strip().lower() != unit.lower():
            problems.append(f"it protects one {unit}, but policy.unit is {self.unit}")
        if problems:
            listed = "".join(f"- {problem}\n" for problem in problems)
            raise Refused(
                f"The plan is outside this site's policy:\n{listed}Have the plan or site.yaml changed."
            )

    def check_size(self, plan: Plan, sites: Collection[str]) -> None:
        if len(sites) < (fewest := max(self.min_sites, plan.min_sites)):
            raise Refused(
                f"The sum would be over {len(sites)} ({', '.join(sites)}), but min_sites, in the plan or in "
                f"this site's policy, asks for {fewest} sites. The server must open a round with more."
            )

    def check_absent(self, absent: Collection[str], accepted: Collection[str]) -> None:
        unaccepted = sorted(set(absent) - set(accepted))
        if unaccepted and not self.allow_absences:
            options = " ".join(f"--accept-absent {site}" for site in unaccepted)
            raise Refused(
                f"This round leaves out {', '.join(unaccepted)}. A server that has sums with and without a "
                "site can subtract them and read its noised update, so check with that site first.\n"
                f"If it agrees, run: fedrock client train {options}"
            )

    def check_parts(self, cohort: Cohort, site: str, accepted: Collection[str]) -> None:
        for part in sorted(set(cohort.counts.get(site, ())) - {*accepted, *self.allow_alone}):
            if len(senders := cohort.senders(part)) < self.min_sites:
                raise Refused(
                    f"In this round only {' and '.join(senders)} will send `{part}`, so the sum does not "
                    "hide that part of this site's update from the server; only the noise protects it.\n"
                    f"To accept that from now on, run: fedrock client train --accept-alone {part}"
                )


def absentees(cohort: Cohort, roster: Collection[str], peers: Collection[str]) -> set[str]:
    """The sites left out. One of the last round's `peers` cannot be passed off as a newcomer."""
    idle = set(roster) - set(cohort.contributors)
    return {site for site in idle if site not in cohort.sites or site in peers}
