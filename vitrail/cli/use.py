"""`predict`, `search`, `serve`, `token`, `fetch`, `obfuscate`, and `export` of a model."""

from argparse import Namespace

from vitrail.cli.reply import Reply
from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.project.layout import Project
from vitrail.text import counted


def predict(args: Namespace) -> Reply:
    from vitrail.steps import use

    result = use.predict(
        Project.at("."),
        args.input,
        args.out,
        args.model,
        args.explain,
        args.fixed,
        args.nifti,
        args.events,
        args.finding,
    )
    written = counted(result["predictions"], "prediction")
    lines = [f"Wrote {written} of version {result['model']} to {result['out']}."]
    lines += [f"Pictures are in {result['explanations']}."] * args.explain
    lines += result["remarks"]
    return _less_unreadable(result, lines, "No prediction for")


def _less_unreadable(result: Json, lines: list[str], what: str = "Left out:") -> Reply:
    left = [f"{what} {file}" for file in result["unreadable"]]
    return Reply(result, lines + left, InputError.exit_code if left else 0)


def search(args: Namespace) -> Reply:
    from vitrail.steps.search import search as look_for

    result = look_for(Project.at("."), args.text, args.image, args.among, args.top, args.model)
    lines = []
    for own in result["queries"]:
        lines += [
            f"{own['query']}:",
            *(f"  {m['score']:.3f}  {m['match']}" for m in own["matches"]),
        ]
    return _less_unreadable(result, lines)


def serve(args: Namespace) -> Reply:
    from vitrail.serving.listener import Listener
    from vitrail.steps.serve import serve as run_server

    if args.canary and args.shadow:
        raise InputError(
            "Expected --shadow or --canary, found both. The champion shadows a canary."
        )
    if args.share is not None and not (args.canary and 0 < args.share <= 0.5):
        raise InputError(f"--share: expected up to 0.5, with --canary, found {args.share:g}.")
    security = args.tls_cert, args.tls_key, args.plain_http, not args.no_token
    share = (args.share or 0.1) if args.canary else 0
    run_server(
        Project.at("."),
        Listener(args.host, args.port, *security),
        args.canary or args.shadow,
        share,
    )
    return Reply({}, ["Stopped."])


def token(args: Namespace) -> Reply:
    from vitrail.problem.access import ATTRIBUTES
    from vitrail.problem.config import load_config
    from vitrail.project.access import note_access
    from vitrail.project.tokens import issue

    access = load_config((project := Project.at(".")).params).serve.access
    if not access or access.issuer:
        raise InputError(
            "params.yaml: expected serve.access with no `issuer`, or no server would take this "
            "token. Add the one, or get a token from the other."
        )
    if not (0 < args.hours <= access.max_hours and args.subject.strip()):
        raise InputError(f"Expected a name, and --hours above 0 and up to {access.max_hours:g}.")
    attributes = {name: getattr(args, name) for name in ATTRIBUTES}
    note_access(project, "issue a token", subject=args.subject, hours=args.hours, **attributes)
    signed = issue(project, args.subject, attributes, 3600 * args.hours)
    return Reply({"token": signed}, [signed])


def export_model(args: Namespace) -> Reply:
    from vitrail.steps.export import export_onnx

    result = export_onnx(Project.at("."), args.out, args.model or "@champion")
    lines = [
        f"Wrote version {result['model']} to {result['out']}. It takes {result['takes']}.",
        f"On {counted(result['cases'], 'source image')}, its scores are within "
        f"{result['difference']:.1g} of vitrail's in float32.",
    ]
    if (served := result["difference_as_served"]) is not None:
        lines.append(f"This machine serves in bfloat16, and those scores are within {served:.1g}.")
    return Reply(result, lines)


def obfuscate(args: Namespace) -> Reply:
    from vitrail.steps.obfuscate import obfuscate as scramble

    result = scramble(Project.at("."), args.input, args.out, args.model)
    lines = [
        f"Wrote {counted(result['images'], 'scrambled image')} and a model for them to "
        f"{result['out']}. Keep {result['index']}, which says what each was.",
        "This is obfuscation, and no encryption. Treat them as patient data.",
    ]
    return _less_unreadable(result, lines)


def export_encoder(args: Namespace) -> Reply:
    from vitrail.steps import export

    result = export.export_encoder(Project.at("."), args.out, args.model or "@champion")
    lines = [
        f"Wrote the image encoder of version {result['model']} to {result['out']}.",
        f"Give it as train.weights, with train.model {result['encoder']}. Test what starts from "
        "it on other patients than it learnt from.",
    ]
    return Reply(result, lines)


def fetch(args: Namespace) -> Reply:
    from vitrail.steps.fetch import fetch as fetch_cohort

    result = fetch_cohort(Project.at("."))
    lines = [
        f"{result['manifest']} has {counted(result['rows'], 'row')}. Studies: "
        f"{result['studies']:,}. New files: {result['new']:,}."
    ]
    if result["not_found"]:
        lines.append(f"No image was found for {counted(result['not_found'], 'row')} of the labels.")
    return Reply(result, lines)
