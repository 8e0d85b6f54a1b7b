"""A federation of the tiny task in a temporary folder, driven through the command line."""

import json
import shutil

from click.testing import CliRunner

from fedrock.cli.main import main
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from tests.tiny import write_data


def invoke(*arguments, code=0):
    """Run a command in this process, which is quicker than starting one."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, f"exit {result.exit_code}\n{result.output}"
    return result


def snapshot(root):
    """Every file of a workspace but its inbox and locks."""
    paths = (path for path in root.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in paths if "inbox" not in path.parts and path.name != ".lock"}


class World:
    def __init__(self, root, sites=("north", "south", "west"), policy=(), run=invoke, **plan):
        self.root, self.sites, self._run = root, list(sites), run
        root.mkdir(parents=True, exist_ok=True)
        (root / "plan.yaml").write_text(
            json.dumps({"task": "tiny", "rounds": 3, "encryption": "hpke", **plan})
        )
        run("server", "init", root / "server", "--template", root / "plan.yaml")
        for name in sites:
            self.enrol(name, *policy)

    @property
    def server(self):
        return Server(self.root / "server")

    def site(self, name):
        return Site(self.root / name)

    def run(self, party, *arguments, code=0):
        return self._run("-C", self.root / party, *arguments, code=code)

    def json(self, party, *arguments, code=0):
        return json.loads(self.run(party, *arguments, "--json", code=code).stdout)

    def error(self, party, *arguments, code):
        """The message of a command that must fail and change nothing."""
        before = snapshot(self.root / party)
        message = self.run(party, *arguments, code=code).stderr
        assert snapshot(self.root / party) == before
        return message

    def enrol(self, name, *settings):
        data = write_data(self.root / "data" / f"{name}.csv", 300 + 100 * len(name), seed=sum(name.encode()))
        options = [part for setting in settings for part in ("--set", setting)]
        self._run("client", "init", self.root / name, "--name", name, "--data", data, *options)
        self.run("server", "server", "admit", self.root / name / "outbox" / f"{name}.enrol.safetensors")

    def start(self, *options):
        self.run("server", "server", "start")
        return self.join(*options)

    def join(self, *options, sites=None):
        fingerprint = self.json("server", "status")["fingerprint"]
        for name in sites or self.sites:
            self.run(name, "client", "join", self.latest("server"), "--fingerprint", fingerprint, *options)
        return self

    def latest(self, party):
        return max((self.root / party / "outbox").glob("round-*"))

    def deliver(self, path, party, name=None):
        return shutil.copy(path, self.root / party / "inbox" / (name or path.name))

    def hand_out(self):
        for name in self.sites:
            self.deliver(self.latest("server"), name)

    def answer(self, *sites, options=()):
        for name in sites or self.sites:
            self.run(name, "client", "train", *options)
            self.deliver(self.latest(name), "server")

    def merge(self):
        self.run("server", "server", "aggregate", "inbox/")
        self.hand_out()

    def play(self, rounds=1):
        for _ in range(rounds):
            self.answer()
            self.merge()
        return self

    def finish(self):
        while self.json("server", "status")["state"] != "finished":
            self.play()
        for name in self.sites:
            self.run(name, "client", "train")
        return self

    def state(self):
        return self.server.state(self.server.opened())

    def entries(self, name, *kinds):
        return [entry for entry in self.site(name).ledger.read() if not kinds or entry.kind in kinds]

    def back_up(self, party):
        shutil.copytree(self.root / party, self.root / f"{party}.backup")

    def restore(self, party):
        shutil.rmtree(self.root / party)
        shutil.copytree(self.root / f"{party}.backup", self.root / party)
