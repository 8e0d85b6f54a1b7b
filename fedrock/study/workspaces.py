"""What a site's or the server's workspace knows, and no more."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fedrock import settings
from fedrock.errors import UsageError
from fedrock.federation import messages, models, worth
from fedrock.federation.party import Party
from fedrock.federation.server import Server
from fedrock.federation.site import Site
from fedrock.federation.task import State, Task, Worker, load_task
from fedrock.privacy.ledger import Entry
from fedrock.study import assessments, audit, comparison, drawing
from fedrock.study.findings import Audit, Comparison, Epoch, Exchange, Findings, Kind, Picture

_KINDS: dict[models.Kind, Kind] = {
    "global": "federated",
    "twin": "alone",
    "local": "local",
    "personal": "personal",
}


def site_findings(site: Site, data: Sequence[Path] = ()) -> Findings:
    """The site's own losses, costs and audit, and its models on `data` or on the blind set of site.yaml."""
    blind, audited = site.settings.blind, site.root / audit.RESULT
    data = data or ([site.path(blind)] if blind else [])
    findings = _common(site, site.entries(site.charter.federation)).model_copy(
        update={
            "viewpoint": f"As the site {site.name} knows it. This page shows the site's data without noise: "
            "keep it as you keep the data.",
            "losses": {site.name: losses(site)},
            "exchanges": exchanges(site),
            "audit": Audit.load(audited) if audited.exists() else None,
        }
    )
    if not data:
        findings.notes.append("For scores, set `blind` in site.yaml or run `fedrock report DATA`.")
    elif _has_trained(site, findings):
        site.local(site.charter.plan, data)
        own = {kind: model for kind in _KINDS if (model := _site_model(site, kind))}
        if "twin" not in own:
            findings.notes.append("To compare with this site alone, run `fedrock client baseline` first.")
        findings = _scored(findings, site, own, data)
    return findings


def server_findings(server: Server, data: Sequence[Path] = ()) -> Findings:
    """The sites' ledger entries and disclosures, and the global model on the server's own `data`."""
    disclosed = worth.disclosed_scores(server, server.inbox)
    entries = [entry for each in server.ledger.read() for entry in each.received]
    spent = {
        (entry.site, entry.round): entry.balance.epsilon for entry in entries if entry.kind != "disclosure"
    }
    sent = []
    for (site, number), epsilon in sorted(spent.items()):
        bundle = server.folder(number) / messages.round_file(number, site)
        size = bundle.stat().st_size if bundle.exists() else None
        sent.append(Exchange(party=site, round=number, size=size, epsilon=epsilon))
    findings = _common(server, entries).model_copy(
        update={
            "viewpoint": "As the server knows it: from the sites' signed ledger entries and disclosures.",
            "exchanges": [*sent, *exchanges(server)],
        }
    )
    if data and _has_trained(server, findings):
        findings = _scored(findings, server, {"global": models.Model.from_workspace(server.root)}, data)
    for site, scores in disclosed.items():
        named = [(_name(site, kind), _KINDS[kind], scores[kind]) for kind in _KINDS if kind in scores]
        found = [model for each in named for model in comparison.scored_models(*each)]
        findings.comparisons.append(
            Comparison(heading=f"As {site} disclosed, on its own blind set", models=found)
        )
    if not findings.comparisons:
        findings.notes.append(
            "No site has sent scores. A site sends them with `fedrock evaluate --disclose`."
        )
    return findings


def losses(site: Site) -> list[Epoch]:
    return [
        Epoch.model_validate({**epoch, "round": summary.round})
        for summary in site.summaries()
        for epoch in summary.history
    ]


def exchanges(party: Party) -> list[Exchange]:
    """The party's own time and bytes by round and, for a site, its epsilon."""
    entries = party.entries(party.charter.federation) if isinstance(party, Site) else []
    spent = {entry.round: entry.balance.epsilon for entry in entries if entry.charge}
    done = {
        each.round: (each.learning_seconds + each.protection_seconds, each.bytes)
        for each in party.summaries()
    }
    rounds = {number: done.get(number, (None, None)) for number in sorted({*spent, *done})}
    return [
        Exchange(
            party=party.name, round=number, seconds=seconds, size=size or None, epsilon=spent.get(number)
        )
        for number, (seconds, size) in rounds.items()
    ]


def facts(task: Task[Any], sites: Iterable[str]) -> dict[str, str]:
    plan, names = task.plan, list(sites)
    privacy = plan.privacy
    return {
        "sites": ", ".join(names) if len(names) <= 6 else f"{len(names):,}",
        "rounds": f"{plan.rounds} after the survey",
        "encryption": f"Paillier, {plan.key_bits} bits" if plan.encryption == "paillier" else "HPKE",
        "privacy": f"ε {privacy.epsilon:g}, δ {privacy.delta:g} per {task.unit}"
        if privacy
        else "off: no noise",
    }


def task_pictures(worker: Worker, state: State) -> list[Picture]:
    with drawing.styled():
        return drawing.pictures(worker.figures(state))


def _common(party: Site | Server, entries: Sequence[Entry]) -> Findings:
    charter, message = party.charter, party.opened().message
    task = load_task(charter.plan, "the charter")
    shown = facts(task, charter.sites) | {
        "state": "finished" if message.final else f"in round {message.round}"
    }
    notes = []
    if charter.plan.privacy and any(entry.balance.unprotected for entry in entries):
        shown["privacy"] = "no guarantee"
        notes.append("Some rounds ran without noise, so the epsilon shown does not cover all that left.")
    if own := [entry.balance.own_epsilon for entry in entries if entry.balance.own_epsilon]:
        notes.append(
            f"The noise is shared. If no other site added its share, epsilon would be {max(own):.3g}."
        )
    notes += [
        f"Outside the budget, {entry.site} disclosed: {entry.note}."
        for entry in entries
        if entry.kind == "disclosure"
    ]
    return Findings(
        title=f"Federated {charter.plan.task}",
        viewpoint="",
        facts=shown | {"fingerprint": f"{charter.fingerprint[:16]}…"},
        plan=settings.dump(charter.terms),
        budget=charter.plan.privacy.epsilon if charter.plan.privacy else None,
        assessment=assessments.pictures(party),
        notes=notes,
    )


def _has_trained(party: Party, findings: Findings) -> bool:
    if party.opened().message.step < 2:
        findings.notes.append("There are no scores yet, as no round of training has been merged.")
        return False
    return True


def _site_model(site: Site, kind: models.Kind) -> models.Model | None:
    try:
        return models.Model.from_site(site, kind)
    except UsageError:
        if kind == "global":
            raise
        return None


def _name(party: str, kind: models.Kind) -> str:
    return "federated" if kind == "global" else party


def _scored(
    findings: Findings, party: Party, own: dict[models.Kind, models.Model], data: Sequence[Path]
) -> Findings:
    worker = own["global"].worker(data)
    entries = [
        comparison.Entry(_name(party.name, kind), _KINDS[kind], worker.predict(model.state, labelled=True))
        for kind, model in own.items()
    ]
    scored, points, _ = comparison.judge(worker, [entries])
    return findings.model_copy(
        update={
            "judged": f"Scores on {', '.join(path.name for path in data)}.",
            "comparisons": [Comparison(models=scored)],
            "points": points,
            "pictures": task_pictures(worker, own["global"].state),
        }
    )
