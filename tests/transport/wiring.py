"""Giving the workspaces of a `World` their drops."""

import os

from fedrock import settings


def wire(world, party, transport, key="transport"):
    (path,) = (each for each in (world.root / party).glob("*.yaml") if each.name != "plan.yaml")
    path.write_text(settings.edit(path.read_text(), {key: transport}))


def wire_all(world, transport):
    for party in ("server", *world.sites):
        wire(world, party, transport)
    return world


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def leave(folder, name, content, age=100):
    """A file in a drop that was last changed `age` seconds ago."""
    path = folder / name
    path.write_bytes(content)
    os.utime(path, (path.stat().st_mtime - age,) * 2)
    return path


def run_to_the_end(world, parties=None):
    """Let cron visit every workspace in turn, until each site has the final model."""
    for _ in range(15):
        for party in parties or ("server", *world.sites):
            world.run(party, "run")
        if all(world.json(site, "status")["state"] == "finished" for site in world.sites):
            return
    raise AssertionError("The federation did not finish.")
