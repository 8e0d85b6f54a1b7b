"""The report of a workspace or of a simulation."""

from collections.abc import Sequence
from pathlib import Path

from fedrock.errors import UsageError
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.workspace import role_of
from fedrock.study import workspaces
from fedrock.study.findings import Findings, Simulation
from fedrock.study.page import write_page

PAGE = "report.html"
RESULTS = "simulation.json"


def report(folder: Path, out: Path | None = None, data: Sequence[Path] = ()) -> Path:
    """Write the page of a site, a server or a simulation, with scores on labelled `data` if given."""
    out = out or folder / PAGE
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UsageError(f"The report is a web page, so --out must name an .html file, not {out}.")
    write_page(_findings(folder, data), out)
    return out


def _findings(folder: Path, data: Sequence[Path]) -> Findings:
    if (folder / RESULTS).is_file():
        if data:
            raise UsageError(
                "A simulation has its scores already. To score other data, report in its server/."
            )
        return Simulation.load(folder / RESULTS).findings
    if role_of(folder) == "server":
        return workspaces.server_findings(Server(folder), data)
    return workspaces.site_findings(Site(folder), data)
