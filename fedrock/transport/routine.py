"""One unattended run: pull, train or aggregate, push. Any run finishes what a killed one began."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from fedrock import machine
from fedrock.errors import FedrockError, UsageError, Waiting
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.workspace import Busy
from fedrock.transport.courier import Courier, Place, open_workspace
from fedrock.transport.host import TransferHost
from fedrock.transport.outcome import Outcome

log = logging.getLogger(__name__)


@dataclass
class Run(Outcome):
    did: str | None = None  # The work between pull and push, if there was any.
    busy: bool = False  # Another command held the workspace, so nothing was tried.


def run(root: Path | str = ".") -> Run:
    """Do whatever is next. A drop that fails does not stop the work, nor does failed work stop the push."""
    if machine.rank()[1] > 1:
        raise UsageError("Under torchrun, use `fedrock client train`, between a pull and a push.")
    workspace, done = open_workspace(root), Run()
    with ExitStack() as held:
        try:
            held.enter_context(workspace.lock())
        except Busy:
            return Run(busy=True)
        courier = Courier(workspace)
        if isinstance(workspace, TransferHost) or courier.drops(pulling=True):
            courier.pull(done)
        try:
            with suppress(Waiting):
                done.did = _work(workspace, done)
        except FedrockError as error:
            done.faults.append(error)
        if done.did:
            log.info("%s", done.did)
        if courier.drops(pulling=False):
            courier.push(done)
    return done


def _work(workspace: Place, done: Run) -> str | None:
    if isinstance(workspace, Site):
        if workspace.issued():
            return _train(workspace)
        return "Compare the fingerprint by phone, then run `fedrock client join`." if done.fetched else None
    if isinstance(workspace, Server):
        if workspace.issued():
            return _aggregate(workspace)
        return "Check each enrolment by phone, then run `fedrock server admit`." if done.fetched else None
    return None


def _train(site: Site) -> str | None:
    turn = site.train()
    if turn is None or not turn.fresh:
        return None
    return {
        "sent": f"Answered round {turn.round}.",
        "approval": f"Answered round {turn.round}. {turn.bundle} waits for `fedrock client approve`.",
        "absent": f"Round {turn.round} goes on without this site.",
        "finished": "The federation has finished, and the final model is here.",
    }[turn.state]


def _aggregate(server: Server) -> str | None:
    opening = server.aggregate()
    if not opening.fresh:
        return None
    return f"Merged round {opening.round - 1}." + (" The federation has finished." if opening.final else "")
