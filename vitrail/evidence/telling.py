"""A model's chain in words, for the terminal and for pages."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from vitrail.files import Json
from vitrail.text import counted, metric_name, some, with_interval

_NAMED_PACKAGES = ("torch", "timm", "monai", "numpy", "pydicom", "dvc", "mlflow", "prefect")
_MOST_LINES = 20


@dataclass(frozen=True)
class Link:
    title: str
    gist: str  # a few words, for the graph
    lines: list[str]
    follows: tuple[str, ...] = ()


def when(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def _latest(lines: list[str]) -> list[str]:
    earlier = [f"{len(lines) - _MOST_LINES:,} earlier ones are in the JSON."]
    return earlier * (len(lines) > _MOST_LINES) + lines[-_MOST_LINES:]


def links_of(chain: Json) -> list[Link]:
    problem, data, code, training = (chain[k] for k in ("problem", "data", "code", "training"))
    judged, weights, sources = chain["judgement"], training["weights"], data["sources"]
    outcomes = Counter(check["success"] for check in data["checks"])
    severities = Counter(finding["severity"] for finding in data["findings"])
    packages = [f"{n} {code['packages'][n]}" for n in _NAMED_PACKAGES if n in code["packages"]]
    return [
        Link(
            "Problem",
            problem["kind"],
            [
                f"{problem['name']}, {problem['kind']}",
                f"Intended use: {problem['intended_use'] or 'not stated'}",
            ],
        ),
        Link(
            "Sources",
            counted(sources["files"], "file"),
            [
                f"{counted(data['rows'], 'row')}; {counted(sources['files'], 'distinct source')} "
                f"in use, whose digests hash to {sources['digest']}"
            ],
        ),
        Link("Data", data["version"][:12], list(_data(chain)), ("Problem", "Sources")),
        Link(
            "Suites",
            f"{outcomes[True]} met",
            [
                f"{outcomes[True]} expectations met, {outcomes[False]} failed, {outcomes[None]} "
                "skipped",
                *(f"{name}: {digest}" for name, digest in data["suites"].items()),
            ],
            ("Data",),
        ),
        Link(
            "Audit",
            counted(len(data["findings"]), "finding"),
            [
                ", ".join(f"{severities[own]} {own}" for own in ("block", "warn", "info"))
                + ", besides any on the size of the test set",
                *_findings(data["findings"]),
            ],
            ("Data",),
        ),
        Link(
            "Split",
            counted(sum(data["patients"].values()), "patient"),
            [
                f"{side}: {counted(count, 'case')} of {counted(data['patients'][side], 'patient')}"
                for side, count in data["cases"].items()
            ],
            ("Data",),
        ),
        Link(
            "Code",
            code["version"],
            [
                f"vitrail {code['version']}{_commit(code['vitrail'], '')}",
                f"The project{_commit(code['project'], ' was not in git')}",
                f"Python {code['python']} on {code['system']}; {some(packages, 10)}; "
                f"{len(code['packages'])} packages in all",
            ],
        ),
        Link(
            "Starting weights",
            weights["sha256"][:12] if weights else "none",
            [
                f"{weights['origin']}, licence {weights['licence'] or 'not known'}, SHA-256 "
                f"{weights['sha256']}"
                if weights
                else "None: it was trained from random weights."
            ],
        ),
        Link(
            "Training",
            f"version {chain['version']}",
            list(_training(chain)),
            ("Suites", "Audit", "Split", "Code", "Starting weights"),
        ),
        Link(
            "Gates",
            judged["verdict"] if judged else "not judged",
            [*_verdict(judged), *_gates(judged)] if judged else [],
            ("Training",),
        ),
        Link(
            "Decisions",
            counted(len(chain["decisions"]), "decision"),
            _latest([*map(_decision, chain["decisions"])]),
            ("Gates",),
        ),
        Link(
            "In use",
            counted(len(chain["deployments"]), "deployment"),
            _latest(list(_use(chain))),
            ("Decisions",),
        ),
        Link(
            "Alerts",
            counted(len(chain["alerts"]), "alert"),
            _latest(
                [
                    f"{when(own['time'])} {own['id']}: {own['message']}{_accepted(own)}"
                    for own in chain["alerts"]
                ]
            ),
            ("In use",),
        ),
    ]


def _data(chain: Json) -> Iterator[str]:
    yield f"Data version {chain['data']['version']}"
    for reason, count in chain["data"]["left_out"].items():
        yield f"Left out, {reason}: {counted(count, 'row')}"
    for own in chain["withdrawals"]:
        effect = (
            "It learnt from them, and must be retrained"
            if own["learnt"]
            else "It was tested on them"
        )
        yield f"{when(own['time'])}: a patient was withdrawn by {own['by']}. {effect}."
    if chain["federation"]:
        yield from _sites(chain["federation"])


def _accepted(item: Json) -> str:
    own = item["accepted"]
    return f" Accepted by {own['by']}, {when(own['time'])}: {own['reason']}" if own else ""


def _findings(findings: list[Json]) -> Iterator[str]:
    rest = Counter[str]()
    for own in findings:
        if own["accepted"] or own["severity"] == "block":
            yield f"{own['severity']} {own['id']}.{_accepted(own)}"
        elif own["severity"] == "warn":
            rest[own["kind"]] += 1
    if rest:
        yield f"Warnings that nobody has accepted: {', '.join(f'{n} {k}' for k, n in rest.items())}"


def _commit(git: Json | None, otherwise: str) -> str:
    if git is None:
        return otherwise
    changes = (
        f"uncommitted changes in {some(list(git['uncommitted']))}"
        if git["uncommitted"]
        else "nothing uncommitted"
    )
    return f" at {'commit ' + git['commit'] if git['commit'] else 'no commit'}, with {changes}"


def _sites(own: Json) -> Iterator[str]:
    yield (
        f"That is the data of {own['lead']}, which led {counted(own['rounds'], 'round')} with "
        f"the `{own['aggregate']}` aggregate:"
    )
    for name, site in own["sites"].items():
        yield (
            f"{name}: {counted(site['patients']['train'], 'training patient')} in "
            f"{counted(site['rounds'], 'round')}, data version {', '.join(site['data_versions'])}"
        )


def _training(chain: Json) -> Iterator[str]:
    own, place = chain["training"], chain["training"]["mlflow"]
    yield f"{when(own['time'])} by {own['trainer']}"
    yield f"{own['model']}, {own['steps']:,} steps on {own['device']}"
    yield f"Seeds: {', '.join(f'{name} {seed}' for name, seed in own['seeds'].items())}"
    yield f"Prefect flow run: {own['flow_run'] or 'none'}"
    yield f"MLflow run {place['run']}, registered as {place['name']} version {place['version']}"
    yield f"Bundle {chain['bundle']}"


def _verdict(judged: Json) -> Iterator[str]:
    against = f"version {judged['opponent']}" if judged["opponent"] else "no earlier champion"
    yield f"{when(judged['time'])}: {judged['verdict']}, against {against}"
    own = judged["metrics"][0]
    figure = with_interval(own)
    yield f"{metric_name(own['name'])} {figure} on {counted(own['patients'], 'test patient')}"


def _gates(judged: Json) -> Iterator[str]:
    gates = Counter((gate["name"], gate["metric"], gate["verdict"]) for gate in judged["gates"])
    for (name, metric, verdict), count in gates.items():
        limits, about = judged["policy"].get(name), f" on {metric_name(metric)}" if metric else ""
        limit = f" of {limits[metric]:g}" if isinstance(limits, dict) and metric in limits else ""
        yield f"{verdict}: {name}{limit}{about}{f', in {count} comparisons' * (count > 1)}"
    yield f"Its card names each group, and has {counted(judged['not_judged'], 'further remark')}."


def _decision(entry: Json) -> str:
    what = {
        "waived": f"given a standing waiver until {entry.get('until')}",
        "rolled_back": "rolled back",
    }
    signed = ", signed with their own key" * ("key" in entry)
    signed += ", with no person's approval" * bool(entry.get("automatic"))
    signed += f", which restored version {entry.get('restores')}" * bool(entry.get("restores"))
    despite = f" Despite: {'; '.join(entry['waived'])}." if entry.get("waived") else ""
    return (
        f"{when(entry['time'])}: version {entry['version']} "
        f"{what.get(entry['event'], entry['event'])} "
        f"by {entry['by']}{signed}.{despite} Reason: {entry['reason']}"
    )


def _use(chain: Json) -> Iterator[str]:
    lines = [
        (
            own["from"],
            f"champion {'until ' + when(own['until']) if own['until'] else 'to this day'}",
        )
        for own in chain["terms"]
    ]
    for own in chain["deployments"]:
        beside = f"for {own['share']:.0%} of patients" if own["share"] else "in shadow"
        lines.append(
            (own["time"], "served" if own["version"] == chain["version"] else f"served {beside}")
        )
    return (f"{when(time)}: {text}" for time, text in sorted(lines))


def _heading(chain: Json) -> str:
    return f"Version {chain['version']}{', the champion' * chain['champion']}"


def brief(chain: Json) -> Iterator[str]:
    """When it was live and why, on what data, and who agreed."""
    judged, data, version = chain["judgement"], chain["data"], chain["version"]
    sides = ", ".join(f"{count:,} {side}" for side, count in data["cases"].items())
    answers = {
        "Live": _latest(list(_use(chain))) or ["never"],
        "Why": ["It has not been judged."],
        "Data": [
            *_data(chain),
            f"Cases: {sides}, of {counted(sum(data['patients'].values()), 'patient')}",
            *_findings(data["findings"]),
        ],
        "Who": [
            f"{when(chain['training']['time'])}: trained by {chain['training']['trainer']}",
            *_latest(
                [
                    _decision(e)
                    for e in chain["decisions"]
                    if version in (e["version"], e.get("restores"))
                ]
            ),
        ],
    }
    if judged:
        open_ = [own for own in _gates(judged) if not own.startswith("pass")]
        answers["Why"] = [*_verdict(judged), *open_]
    yield _heading(chain)
    for question, lines in answers.items():
        for place, line in enumerate(lines):
            yield f"{'' if place else question:<6}{' '.join(line.split())}"


def tree(chain: Json) -> Iterator[str]:
    yield _heading(chain)
    links = links_of(chain)
    for link in links:
        branch, trunk = ("└─", "  ") if link is links[-1] else ("├─", "│ ")
        yield f"{branch} {link.title}{': none' * (not link.lines)}"
        yield from (f"{trunk}   {' '.join(line.split())}" for line in link.lines)


def graph(links: list[Link]) -> Json:
    """Each link's box, in rows from the top, with a root just above what it leads to."""
    depth: dict[str, int] = {}
    for link in links:
        depth[link.title] = max((depth[own] + 1 for own in link.follows), default=0)
    for link in links:
        if not link.follows:
            depth[link.title] = (
                min(depth[own.title] for own in links if link.title in own.follows) - 1
            )
    rows = [[own for own in links if depth[own.title] == n] for n in range(max(depth.values()) + 1)]
    return {
        own.title: {"x": 450 + 176 * (place - (len(row) - 1) / 2), "y": 26 + 66 * n}
        for n, row in enumerate(rows)
        for place, own in enumerate(row)
    }


def page_of(chains: list[Json], question: str = "") -> Json:
    told = [(chain, links_of(chain)) for chain in chains]
    return {
        "question": question,
        "models": [
            {"chain": chain, "links": links, "boxes": graph(links)} for chain, links in told
        ],
        "synthetic": any(chain["synthetic"] for chain in chains),
    }
