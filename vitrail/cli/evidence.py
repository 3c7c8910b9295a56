"""`lineage`, `diff`, `export`, `verify`, `reproduce` and `accesses`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from vitrail.cli.reply import Reply
from vitrail.errors import CheckFailed, InputError
from vitrail.evidence.telling import brief, page_of, tree, when
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.text import aligned, counted, metric_name, some, with_interval


def lineage(args: Namespace) -> Reply:
    from vitrail.reports import write_report
    from vitrail.steps.lineage import trace, trace_pack

    if (asked := (args.asked or "").strip()).lower().endswith(".zip") or (
        args.key and not args.pack
    ):
        raise InputError("Name a pack with --pack: `vitrail lineage [DATE] --pack X.zip --key K`.")
    if args.pack and args.sources:
        raise InputError("--sources needs the project. A pack names no source file.")
    project, lines = Project(Path.cwd()) if args.pack else Project.at("."), []
    if args.pack:
        found, chains = trace_pack(args.pack, args.key, asked)
        lines += [f"The pack verifies. It knows nothing after {when(found['pack']['made'])}."]
        lines += found["pack"]["notes"]
    else:
        found, chains = trace(project, asked)
    lines += filter(None, [found["answer"]])
    for chain in chains:
        lines += brief(chain) if args.brief else tree(chain)
        if args.sources:
            from vitrail.steps.sources import source_digests

            chain["source_digests"] = source_digests(project, chain["version"])
            lines += [f"{own['side']:<10} {own['sha256']}" for own in chain["source_digests"]]
    data: Json = (chains[-1] if chains else {"version": None}) | found
    data |= {"models": chains} if "live" in found else {}
    if args.report:
        project.require_free(args.report, ".html", "--report")
        write_report(args.report, "lineage", page_of(chains, found["answer"]))
        lines.append(f"Report: {args.report}")
    return Reply(data, lines)


def diff(args: Namespace) -> Reply:
    from vitrail.evidence.difference import difference

    ledger = read_ledger(project := Project.at("."))
    found = difference(project, ledger, (ledger.resolve(args.first), ledger.resolve(args.second)))
    sections = {
        "Data": list(_data_lines(found["data"])),
        "Config": _change_lines(found["config"]),
        "Training, as it was planned from those": _change_lines(found["plan"]),
        "Code": _change_lines(found["code"]["changes"]),
        "Results": list(_result_lines(found["results"])),
    }
    if files := found["code"]["files"]:
        sections["Code"].append(f"files: {some(files, 10)}")
    lines = ["From version {} to version {}.".format(*found["versions"])]
    for title, own in sections.items():
        lines += [f"{title}:{' the same' * (not own)}", *(f"  {line}" for line in own)]
    return Reply(found, lines)


def _change_lines(changes: list[Json]) -> list[str]:
    return [f"{own['key']}: {own['before']} -> {own['after']}" for own in changes]


def _data_lines(data: Json) -> Iterator[str]:
    if len(set(data["versions"])) > 1:
        yield "version: {:.12} -> {:.12}".format(*data["versions"])
        for name in ("cases", "patients", "corrected"):
            if counts := [f"{count:,} {what}" for what, count in data[name].items() if count]:
                yield f"{name}: {', '.join(counts)}"
        if data["withdrawn"]:
            yield f"withdrawn, and so counted in neither: {counted(data['withdrawn'], 'patient')}"
    for side, (before, after) in data["sides"].items():
        if before != after:
            yield f"{side} cases: {before:,} -> {after:,}"


def _result_lines(results: Json) -> Iterator[str]:
    yield "verdict: {} -> {}".format(*(own or "not judged" for own in results["verdicts"]))
    yield from aligned(
        [
            [metric_name(m["name"]), with_interval(m["before"]), "->", with_interval(m["after"])]
            for m in results["metrics"]
        ]
    )
    if results["metrics"] and not results["same_test_set"]:
        yield "The test sets differ. The later model's card compares it with its opponent on one."


def export(args: Namespace) -> Reply:
    if (form := args.format or args.out.suffix.lower()[1:]) in ("onnx", "safetensors"):
        from vitrail.cli.use import export_encoder, export_model

        return export_model(args) if form == "onnx" else export_encoder(args)
    from vitrail.steps.pack import export_pack

    result = export_pack(Project.at("."), args.out, args.model)
    lines = [
        f"Wrote the evidence on version {result['model']} to {result['out']}. Open its index.html.",
        "To check it takes the project's public key. Send that apart from the pack:",
        result["key"],
    ]
    return Reply(result, lines)


def verify(args: Namespace) -> Reply:
    from vitrail.steps.verify import verify_pack, verify_project

    if args.pack and args.model:
        raise InputError("--model is for a project, and a pack is about one version. Leave it out.")
    if args.pack:
        result = verify_pack(args.pack, args.key, args.head)
    else:
        result = verify_project(Project.at("."), args.model, args.key, args.head)
    lines = [f"ok       {what}" for what in result["checked"]]
    lines += [f"PROBLEM  {problem}" for problem in result["problems"]] + result["notes"]
    if "made" in result:
        lines.append(f"The pack is about version {result['model']}, as of {when(result['made'])}.")
    count = counted(len(result["problems"]), "problem")
    lines.append("It verifies." if result["ok"] else f"It does not verify: {count}.")
    return Reply(result, lines, 0 if result["ok"] else CheckFailed.exit_code)


def reproduce(args: Namespace) -> Reply:
    from vitrail.steps.reproduce import reproduce as train_again

    result = train_again(Project.at("."), args.model, args.keep)
    weights = (
        "identical" if result["identical"] else f"up to {result['weight_difference']:.2g} apart"
    )
    lines = [
        f"Version {result['version']} was trained again. The weights are {weights}.",
        f"On {counted(result['test_cases'], 'test case')}, scores are up to "
        f"{result['score_difference']:.2g} apart, and {result['predictions_changed']} predictions "
        "differ.",
        f"{metric_name(result['original']['name'])}: {with_interval(result['original'])}, and now "
        f"{with_interval(result['repeated'])}.",
        *result["obstacles"],
    ]
    unexplained = not (result["identical"] or result["obstacles"])
    lines += [
        "Data, config, code and packages are the same. Only another CPU would explain this."
    ] * unexplained
    lines += [f"Its data, config and model are in {result['folder']}."] * args.keep
    return Reply(result, lines, CheckFailed.exit_code if unexplained else 0)


def _decisions(last: int) -> Reply:
    from vitrail.monitoring.decisions import DecisionLog
    from vitrail.monitoring.log import iso_time

    with DecisionLog(Project.at(".")) as log:
        rows = log.last(last)
    rows = [own | {"time": iso_time(own["time"])} for own in rows]
    table = [
        [repr(own)[1:-1] if isinstance(own, str) else str(own) for own in row.values()]
        for row in rows
    ]
    return Reply(
        {"decisions": rows},
        aligned([list(rows[0]), *table]) if rows else ["No server has been called yet."],
    )


def accesses(args: Namespace) -> Reply:
    from vitrail.project.chain import ACCESSES

    if args.server:
        return _decisions(args.last)
    entries = ACCESSES.read(Project.at("."))[0][-args.last if args.last > 0 else 0 :]
    usual = ("time", "user", "action", "format", "number", "previous")
    table = [
        [
            when(e["time"]),
            e["user"],
            e["action"],
            " ".join(f"{k} {v}" for k, v in e.items() if v and k not in usual),
        ]
        for e in entries
    ]
    return Reply({"accesses": entries}, aligned(table) or ["No patient data has been read yet."])
