"""The rock assessment, which is the one disclosure that has figures of its own."""

from collections.abc import Iterable
from pathlib import Path

from fedrock.federation.plan import Plan
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.site_folder import content_path
from fedrock.rock import assessment
from fedrock.rock.assessment import Assessment
from fedrock.rock.defaults import Defaults
from fedrock.study import drawing
from fedrock.study.findings import Picture

_ASSESSED_TASK = "permeability"


def disclose(sites: Iterable[Site], plan: Plan) -> list[Path]:
    """Have each site assess its data, if the task has an assessment; return the bundles."""
    bundles = []
    for site in sites if plan.task == _ASSESSED_TASK else ():
        own = Defaults.at(site.root)
        found = assessment.assess(own.data, own.section, axis=own.flow.axis, inlet=own.gates.inlet)
        bundles.append(assessment.send(site, found))
    return bundles


def pictures(party: Site | Server) -> list[Picture]:
    """Every site's latest assessment at the server; at a site, its own."""
    found = assessment.received(party, party.inbox) if isinstance(party, Server) else _own(party)
    if not found:
        return []
    from fedrock.rock.assessment_figures import figures

    with drawing.styled(grid=True, font_size=13):
        return drawing.pictures(figures(found, Defaults().under(party.charter.plan).gates), dpi=110)


def _own(site: Site) -> dict[str, Assessment]:
    sent = sorted(site.rounds.glob(f"*/{assessment.TOPIC}-*.safetensors"))
    return {site.name: Assessment.model_validate_json(content_path(sent[-1]).read_bytes())} if sent else {}
