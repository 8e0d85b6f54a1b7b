"""The size and time of a round, from a throwaway federation of a site and its twin.

The twins have their own keys and ledgers and are deleted, so nothing is charged and nothing leaves.
"""

import shutil
from pathlib import Path

from fedrock import files, settings
from fedrock.federation.local import Federation
from fedrock.federation.party import Summary
from fedrock.federation.plan import Plan
from fedrock.federation.site import Site

FOLDER = ".rehearsal"


def rehearse(site: Site, plan: Plan) -> tuple[Summary, int]:
    """What the first round of training took, and the bytes of the global bundle that opened it."""
    local, folder = site.local(plan), site.root / FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        files.write(folder / "plan.yaml", settings.dump({**plan.as_mapping(), "min_sites": 2, "pins": {}}))
        twins = Federation.create(folder, folder / "plan.yaml", dict.fromkeys("ab", local), model=local.code)
        opened: Path = twins.step().bundle
        twins.sites["a"].train()
        return twins.sites["a"].summaries()[-1], opened.stat().st_size
    finally:
        shutil.rmtree(folder)
