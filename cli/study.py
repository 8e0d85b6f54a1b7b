"""`fedrock demo`, `simulate`, `report` and `audit`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrock.cli.output import (
    ANY_PATH,
    EXISTING,
    EXISTING_FILE,
    assignments,
    emit,
    json_option,
    set_option,
    table,
)
from fedrock.cli.rock_options import image_options
from fedrock.errors import UsageError

if TYPE_CHECKING:
    from fedrock.study.findings import Audit, Comparison
    from fedrock.study.study import Study

_TARGETS = {"model": "the federation's model", "replicas": "replicas on halves of the data"}


def _out_option(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def unused() -> Path:
        from fedrock.study import folder

        return folder.unused(name)

    described = f"A folder for it all.  [default: {name}, numbered if that is taken]"
    return click.option("--out", type=ANY_PATH, metavar="DIR", default=unused, help=described)


@click.command()
@click.argument("template", default="permeability")
@_out_option("fedrock-demo")
@set_option
@json_option
def demo(template: str, out: Path, changes: dict[str, Any], as_json: bool) -> None:
    """Generate three sites' data for TEMPLATE (default: permeability), federate them through real
    bundles, and compare the result with pooling the data and with each site alone."""
    from fedrock.study.study import Study

    _run(Study(template, changes=changes), out, as_json)


@click.command()
@click.argument("data", nargs=-1, type=EXISTING)
@click.option("--template", required=True, metavar="NAME|FILE", help="A built-in plan, or your own.")
@click.option("--model", "code", type=EXISTING_FILE, help="Your own model file, for the custom template.")
@click.option("--weights", type=EXISTING_FILE, help="Start from these weights.")
@set_option
@click.option(
    "--site-set",
    "site_changes",
    multiple=True,
    metavar="KEY=VALUE",
    callback=assignments,
    help="How sites read data: wells.nulls=-1.",
)
@image_options("site_changes")
@click.option(
    "--split",
    "by",
    type=click.Choice(["random", "group", "shift"], False),
    help="Pool DATA and deal it anew.",
)
@click.option("--sites", type=int, help="How many sites to deal to.  [default: 3]")
@click.option("--alpha", type=float, help="The label shift, from 0 (none) to 1 (disjoint).  [default: 0.5]")
@click.option("--blind", type=EXISTING, help="Judge the models on this data.")
@click.option("--folds", type=click.IntRange(2), help="Judge them by cross-validation over whole groups.")
@click.option("--sweep", multiple=True, metavar="KEY=A,B,…", help="Try these values of a plan key.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="Give medians over this many seeds.")
@click.option("--baselines/--no-baselines", default=True, help="Also run the field's usual methods.")
@click.option("--in-memory", is_flag=True, help="Skip files, masks and ciphers; the sum is the same.")
@_out_option("fedrock-simulation")
@json_option
def simulate(
    by: str | None,
    sites: int | None,
    alpha: float | None,
    sweep: tuple[str, ...],
    in_memory: bool,
    out: Path,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a federation on one machine, and compare it with pooling the data and with each site alone.

    DATA is a file or folder for each site, or one to split. Without it, the template's task generates some.
    Without --blind or --folds, a fifth of DATA is held out to judge the models.
    """
    from fedrock.settings import validate
    from fedrock.study.splits import Split
    from fedrock.study.study import Study, parse_sweeps

    if alpha is not None and by not in (None, "shift"):
        raise UsageError("--alpha is the strength of the label shift, so it goes with --split shift.")
    given = {"by": by if alpha is None else "shift", "sites": sites, "alpha": alpha}
    given = {key: value for key, value in given.items() if value is not None}
    study = Study(
        split=validate(Split, given, "the split") if given else None,
        sweep=parse_sweeps(sweep),
        bundles=not in_memory,
        **options,
    )
    _run(study, out, as_json)


@click.command()
@click.argument("data", nargs=-1, type=EXISTING)
@click.option("--out", type=ANY_PATH, metavar="FILE", help="The page to write.  [default: report.html]")
@json_option
def report(data: tuple[Path, ...], out: Path | None, as_json: bool) -> None:
    """Write one self-contained HTML page on this site, server or simulation.

    The models are scored on labelled DATA; at a site, by default on the `blind` data of site.yaml.
    """
    from fedrock.study.report import report as write_report

    page = write_report(Path(), out, data).absolute()
    emit(as_json, {"report": page}, f"Report: {page}")


@click.command()
@click.argument("outside", nargs=-1, type=EXISTING)
@click.option("--shadows", type=int, help="How many shadow models to train.  [default: 6]")
@json_option
def audit(outside: tuple[Path, ...], shadows: int | None, as_json: bool) -> None:
    """Attack this site's model with membership inference, and compare its true and released updates.

    OUTSIDE is labelled data like the site's own on which no site trained; by default, the records that the
    site holds out. Nothing leaves, and nothing is charged.
    """
    from fedrock.federation.site import Site
    from fedrock.study import audit as auditing
    from fedrock.study.membership import SHADOWS

    result = auditing.audit(Site(), outside, SHADOWS if shadows is None else shadows)
    emit(as_json, result, _audit_text(result))


def _run(study: "Study", out: Path, as_json: bool) -> None:
    from fedrock.study import simulation
    from fedrock.study.report import PAGE

    done = simulation.simulate(study, out)
    findings, page = done.findings, (out / PAGE).absolute()
    each = [_scores(comparison) for comparison in findings.comparisons]
    result = {
        **each[0],
        "sweep": each if study.sweep else [],
        "runs": done.runs,
        "notes": findings.notes,
        "report": page,
    }
    facts = "; ".join(f"{name}: {fact}" for name, fact in findings.facts.items())
    tables = [f"{each.heading}\n{_table(each)}\n{each.verdict}".strip() for each in findings.comparisons]
    parts = [f"{facts}\n{findings.judged}", *tables, *findings.notes, f"Report: {page}"]
    emit(as_json, result, "\n\n".join(parts))


def _scores(comparison: "Comparison") -> dict[str, Any]:
    return {
        "setting": comparison.setting,
        "scores": comparison.scores("federated", "branch", "pooled", "alone"),
        "local": comparison.scores("local"),
        "own": comparison.scores("own"),
        "baselines": comparison.scores("baseline"),
    }


def _table(comparison: "Comparison") -> str:
    measures = comparison.measures
    return table(["model", *measures], ([m.label, *map(m.scores.get, measures)] for m in comparison.models))


def _audit_text(result: "Audit") -> str:
    rows, lines = [], []
    for target, membership in (("model", result.model), ("replicas", result.replicas)):
        for name, attack in membership.attacks.items():
            rows.append([_TARGETS[target], name, attack.auc, f"0.5 ± {membership.margin:.3f}", attack.tpr])
        if membership.cannot_tell:
            lines.append(f"Cannot tell for {_TARGETS[target]}: {membership.cannot_tell}")
    if result.target:
        lines.insert(
            0, table(["target", "attack", "AUC", "by chance", "true positives at 1% false"], rows) + "\n"
        )
        lines.append(f"The better attack on {_TARGETS[result.target]} has an AUC of {result.auc:.3f}.")
    if result.cosine is not None:
        lines.append(f"The cosine between the true and the released update averages {result.cosine:.3f}.")
    return "\n".join(lines)
