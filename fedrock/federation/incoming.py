"""How a global bundle enters a site: which of those in the inbox is next, and taking it in."""

import logging

from fedrock import files
from fedrock.errors import DataError, Refused, UsageError, Waiting
from fedrock.federation.inbox import Inbox
from fedrock.federation.messages import Global, Signed
from fedrock.federation.site_folder import SiteFolder

log = logging.getLogger(__name__)


def newest(site: SiteFolder) -> Signed[Global]:
    """The latest global bundle of the pinned charter, from the inbox or else the one already stored."""
    charter, issued = site.charter, site.issued()
    inbox, forks = Inbox(site, charter), []
    later: list[Signed[Global]] = []
    for signed in inbox.of(Global):
        number = signed.message.round
        if number > max(issued):
            later.append(signed)
        elif number not in issued:
            log.info("%s opens round %d, which is over; it is not needed.", signed.name, number)
            inbox.archive(signed, site.folder(number))
        elif signed.digest != issued[number]:
            forks.append(fork(signed))
            inbox.reject(signed.bundle.path, str(forks[-1]))
        elif number < max(issued):
            inbox.discard(signed)
    if later:
        last = max(later, key=lambda signed: signed.message.round)
        for rival in later:
            if rival.message.round == last.message.round and rival.digest != last.digest:
                raise fork(rival)
        if last.message.fingerprint != charter.fingerprint:
            raise Refused(
                f"{last.name} carries an amended charter, which this site has not joined. Compare its "
                "fingerprint with the other sites by phone, then run `fedrock client join` on it."
            )
        return last
    if forks:
        raise forks[0]
    if site.answer_path(max(issued)).exists():  # So a bad or partial file is likely to be the next round's.
        if inbox.rejected:
            raise DataError("The inbox has no global bundle that can be used. Have it sent again.")
        if inbox.arriving:
            raise Waiting("\n".join(inbox.arriving))
    return site.opened()


def fork(signed: Signed[Global]) -> Refused:
    return Refused(
        f"The server has signed two different global bundles for round {signed.message.round}; "
        f"{signed.name} is the second, and is refused. Tell the other sites and the server's operator: "
        "a server restored from a backup must run `fedrock recover`."
    )


def check_round(site: SiteFolder, asked: int | None, opened: Global) -> None:
    if asked is None or asked == opened.round:
        return
    if asked > opened.round and site.answer_path(opened.round).exists():
        raise Waiting(
            f"The open round here is {opened.round}, which is answered. The global bundle of round {asked} "
            f"is not in {site.inbox} yet."
        )
    raise UsageError(
        f"The open round is {opened.round}, not {asked}. Pass --round {opened.round}, or leave it out."
    )


def take_in(site: SiteFolder, signed: Signed[Global], **standing: object) -> Signed[Global]:
    """Store a global bundle as the newest, and return the stored copy."""
    message, issued = signed.message, site.issued()
    stored = site.global_path(message.round)
    if signed.bundle.path != stored:
        files.mirror(signed.bundle.path, stored)
        if files.sha256(stored) != signed.digest:
            raise Waiting(f"{signed.name} changed while it was being read. Try again when it has arrived.")
    site.list_signers(message.charter)
    if standing or message.round not in issued:
        site.stand(issued={**issued, message.round: signed.digest}, **standing)
    return signed if signed.bundle.path == stored else site.opened()
