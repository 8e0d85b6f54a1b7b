"""`client assess` and `server assess`: the study's comparison of the sites' rocks."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedrock.cli.output import ANY_PATH, emit, json_option, table
from fedrock.cli.terminal import log
from fedrock.errors import Waiting

if TYPE_CHECKING:
    from fedrock.rock.assessment import Summary

_MEDIANS = {"porosity": "porosity", "max_inscribed_radius": "radius", "crossover_saturation": "crossover"}


@click.command("assess")
@click.option("--dry-run", is_flag=True, help="Send nothing. With --json, print all that would be sent.")
@json_option
def client_assess(dry_run: bool, as_json: bool) -> None:
    """Disclose each rock image's geometric figures to the server.

    They are shuffled and carry no names, but they are exact: they lie outside the privacy budget, and the
    ledger lists them as a disclosure.
    """
    from fedrock.federation.site import Site
    from fedrock.rock import assessment
    from fedrock.rock.defaults import Defaults

    site = Site()
    defaults = Defaults.at(site.root).under(site.charter.plan)
    found = assessment.assess(
        defaults.data, defaults.section, axis=defaults.flow.axis, inlet=defaults.gates.inlet
    )
    summary = found.summary(defaults.gates)
    shown = _table({site.name: summary})
    if dry_run:
        emit(as_json, found, f"{shown}\nNothing was sent.")
        return
    bundle = assessment.send(site, found)
    step = "Send it to the server" if bundle.parent == site.outbox else "It waits for the officer's approval"
    text = f"{shown}\nWrote {bundle}, and entered it in the ledger as a disclosure. {step}."
    emit(as_json, {"bundle": bundle, **vars(summary)}, text)


@click.command("assess")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", type=ANY_PATH, default="assessment", show_default=True, help="Folder for the figures.")
@json_option
def server_assess(folder: Path | None, out: Path, as_json: bool) -> None:
    """Draw the sites' rock assessments, taking in those in FOLDER (default: the inbox).

    Images are counted against the gates now in plan.yaml, so other gates can be tried before `server amend`.
    """
    from fedrock.federation.server import Server
    from fedrock.rock import assessment
    from fedrock.rock.assessment_figures import save_figures
    from fedrock.rock.defaults import Defaults

    server = Server()
    sites = assessment.received(server, folder or server.inbox)
    if not sites:
        raise Waiting("No assessment has arrived. Each site makes one with `fedrock client assess`.")
    if missing := [site for site in server.charter.sites if site not in sites]:
        log.info("No assessment yet from %s.", ", ".join(missing))
    gates = Defaults().under(server.draft_task().plan).gates
    summaries = {site: found.summary(gates) for site, found in sites.items()}
    figures = save_figures(sites, gates, out)
    text = f"{_table(summaries)}\nWrote {len(figures)} figures in {out}."
    emit(as_json, {"sites": summaries, "missing": missing, "figures": figures}, text)


def _table(summaries: Mapping[str, "Summary"]) -> str:
    return table(
        ["site", "images", "pass gates", *(f"median {heading}" for heading in _MEDIANS.values())],
        (
            [site, own.images, own.pass_gates, *map(own.median.get, _MEDIANS)]
            for site, own in summaries.items()
        ),
    )
