"""Every command's arguments."""

import argparse
from pathlib import Path
from typing import NoReturn

import vitrail
from vitrail.errors import InputError

_TOPICS = {
    "To begin": "demo init run status doctor",
    "Data": "validate audit accept inspect fetch patient withdraw",
    "Models": "compare evaluate gate approve rollback weights site",
    "In use": "predict search serve token monitor obfuscate",
    "Evidence": "lineage diff export verify reproduce accesses",
    "Schedules and upkeep": "up deploy push pull backup restore rekey gc",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        lost = "COMMAND" in message  # none was given, or no such one
        help_ = self.format_help() if lost else self.format_usage()
        raise InputError(
            f"{message.partition(' (choose')[0] if lost else message}\n{help_.strip()}"
        )


def _by_topic(texts: dict[str, str]) -> str:
    topics = {topic: names.split() for topic, names in _TOPICS.items()}
    topics["Others"] = [name for name in texts if not any(name in own for own in topics.values())]
    return "\n\n".join(
        "\n".join([f"{topic}:", *(f"  {name:<10} {texts[name]}" for name in names)])
        for topic, names in topics.items()
    )


def make_parser() -> argparse.ArgumentParser:
    common = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("-C", metavar="DIR", type=Path, help="run as if started in DIR")
    common.add_argument("--json", action="store_true", help="print one JSON object")
    parser = _Parser(
        prog="vitrail",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="Exit status: 0 done, 1 a crash, 2 bad input or config, 3 a check said no.",
        parents=[common],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=vitrail.__version__)
    commands = parser.add_subparsers(
        dest="command",
        metavar="COMMAND",
        required=True,
        help="one of the above; each has its own --help",
    )
    texts: dict[str, str] = {}

    def command(name: str, module: str, text: str) -> argparse.ArgumentParser:
        # Modules are named, not imported, so that a command loads only what it needs.
        sub = commands.add_parser(name, description=text, parents=[common], allow_abbrev=False)
        sub.set_defaults(module=module)
        texts[name] = text
        return sub

    def check(name: str, text: str) -> argparse.ArgumentParser:
        sub = command(name, "data", text)
        sub.add_argument(
            "--input", type=Path, metavar="MANIFEST", help="check this delivery, and change nothing"
        )
        sub.add_argument("--report", type=Path, metavar="DIR", help="for the report on --input")
        return sub

    def review(name: str, text: str) -> None:
        sub = command(name, "release", text)
        sub.add_argument("--predictions", type=Path, metavar="FILE", help="any model's, as a table")
        sub.add_argument("--champion", type=Path, metavar="FILE", help="a table to compare it with")
        sub.add_argument(
            "--threshold", type=float, help="the score from which a table's case is positive"
        )
        sub.add_argument("--report", type=Path, metavar="X.html", help="for a table's model card")

    def decision(
        name: str, text: str, module: str = "standing", required: bool = True
    ) -> argparse.ArgumentParser:
        sub = command(name, module, text)
        sub.add_argument("--by", required=required, metavar="NAME", help="who decides")
        sub.add_argument("--reason", required=required, metavar="TEXT", help="why")
        sub.add_argument("--key", type=Path, metavar="FILE", help="their own SSH key, to sign with")
        return sub

    sub = command("init", "project", "make a project; existing files are kept")
    sub.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR")
    sub.add_argument(
        "--manifest", type=Path, metavar="FILE|FOLDER", help="propose params.yaml for this export"
    )
    sub = command("run", "run", "run a pipeline of pipelines.yaml")
    sub.add_argument("pipeline", nargs="?", default="roadmap", metavar="PIPELINE")
    command("status", "project", "say what is stale and why, and which model is champion")
    sub = command("inspect", "inspect", "show what is read from an image or a series folder")
    sub.add_argument("file", type=Path, metavar="FILE")
    sub.add_argument("--save", type=Path, metavar="X.npy", help="write the array")
    check("validate", "run the suites in expectations/").add_argument(
        "--suggest", action="store_true", help="draft a suite from this data, which you trust"
    )
    check("audit", "look for leaks, copies, shortcuts, thin groups and bad images")
    decision("accept", "accept a finding or an alert", "data").add_argument("id", metavar="ID")
    sub = command("compare", "compare", "compare ways of training, on the validation patients")
    sub.add_argument(
        "study",
        nargs="?",
        choices=[
            "starts",
            "methods",
            "groups",
            "models",
            "ablations",
            "inputs",
            "presets",
            "robustness",
        ],
    )
    sub.add_argument(
        "--model", action="append", default=[], help="for `models`; by default the baselines"
    )
    sub.add_argument(
        "--cnn", default="resnet18.a1_in1k", metavar="MODEL", help="for `starts` and `robustness`"
    )
    sub.add_argument("--minutes", type=float, help="for each arm; by default the train budget")
    review("evaluate", "show the candidate's test metrics by subgroup")
    review("gate", "judge the candidate; never promotes")
    sub = decision("approve", "make a version champion")
    sub.add_argument("version", type=int, metavar="N")
    sub.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="let the waiver stand for it",
    )
    sub.add_argument("--until", metavar="YYYY-MM-DD", help="the standing waiver's last day")
    decision("rollback", "restore the previous champion")
    sub = command("predict", "use", "score a file, a folder or a manifest")
    sub.add_argument("input", type=Path, metavar="INPUT")
    sub.add_argument(
        "--out", required=True, type=Path, metavar="PATH", help="the table or folder to write"
    )
    sub.add_argument("--fixed", type=Path, metavar="FILE", help="the image to register each onto")
    sub.add_argument("--events", type=Path, metavar="PATH", help="the events of a manifest's cases")
    sub.add_argument("--nifti", action="store_true", help="write NIfTI, whatever the input")
    sub.add_argument("--model", default="@champion", help="@champion (default), @candidate or N")
    sub.add_argument(
        "--explain", action="store_true", help="also draw explanations, beside the CSV"
    )
    sub.add_argument(
        "--finding", action="append", default=[], metavar="NAME", help="also score this, zero-shot"
    )
    sub = command("search", "use", "find the images that fit a text, or the reports for an image")
    query = sub.add_mutually_exclusive_group(required=True)
    query.add_argument("--text", action="append", help="what to look for; may be repeated")
    query.add_argument("--image", type=Path, metavar="PATH", help="a file, a folder or a manifest")
    sub.add_argument("--among", type=Path, metavar="PATH", help="by default the project's data")
    sub.add_argument("--top", type=int, default=10, metavar="N", help="how many; 10")
    sub.add_argument("--model", default="@champion", help="@champion (default), @candidate or N")
    sub = command("obfuscate", "use", "scramble images for a ViT; this is no encryption")
    sub.add_argument("input", type=Path, metavar="INPUT", help="a file, a folder or a manifest")
    sub.add_argument("--out", required=True, type=Path, metavar="DIR")
    sub.add_argument("--model", default="@champion", help="@champion (default), @candidate or N")
    sub = command("site", "site", "take part in a federation, until stopped")
    sub.add_argument("--key", action="store_true", help="only print this project's public key")
    sub = command("serve", "use", "answer requests and studies with the champion")
    sub.add_argument("--port", type=int, default=8000, metavar="P", help="8000; 0 takes a free one")
    sub.add_argument("--host", default="127.0.0.1", help="the address to listen on; 127.0.0.1")
    sub.add_argument("--tls-cert", type=Path, metavar="PEM", help="serve HTTPS with this chain")
    sub.add_argument("--tls-key", type=Path, metavar="PEM", help="its private key")
    sub.add_argument("--plain-http", action="store_true", help="allow no TLS beyond loopback")
    sub.add_argument("--no-token", action="store_true", help="ask for none; on loopback only")
    sub.add_argument("--shadow", metavar="MODEL", help="also score with it, and only log that")
    sub.add_argument("--canary", metavar="MODEL", help="let it answer for some patients")
    sub.add_argument("--share", type=float, help="of patients, for the canary; 0.1")
    sub = command("monitor", "monitor", "look for drift in served traffic, or in one batch")
    sub.add_argument(
        "--input", type=Path, metavar="FOLDER|MANIFEST", help="a batch; changes nothing"
    )
    sub.add_argument("--labels", type=Path, metavar="FILE", help="late labels, as `id` and `label`")
    command("fetch", "use", "fetch the cohort of params.yaml by DICOMweb")
    sub = command("lineage", "evidence", "show all that a model rests on, and who decided")
    sub.add_argument("asked", nargs="?", metavar="MODEL|PREDICTION|DATE")
    sub.add_argument(
        "--report", type=Path, metavar="X.html", help="also write a page with the graph"
    )
    sub.add_argument("--brief", action="store_true", help="only when, why, on what and by whom")
    sub.add_argument("--pack", type=Path, metavar="X.zip", help="ask this pack, with no project")
    sub.add_argument("--key", metavar="K", help="for --pack, as for `verify`")
    sub.add_argument("--sources", action="store_true", help="also list each source file's digest")
    sub = command("diff", "evidence", "say what changed between two models")
    sub.add_argument("first", metavar="A")
    sub.add_argument("second", metavar="B")
    sub = command("export", "evidence", "write an evidence pack, a model as ONNX, or its encoder")
    sub.add_argument("--out", required=True, type=Path, metavar="X.zip|X.onnx|X.safetensors")
    sub.add_argument(
        "--format", choices=["zip", "onnx", "safetensors"], help="by default that of --out"
    )
    sub.add_argument("--model", help="@champion (default), @candidate or N")
    sub = command("verify", "evidence", "check the champion's evidence, or a pack")
    sub.add_argument("pack", nargs="?", type=Path, metavar="X.zip")
    sub.add_argument("--key", metavar="K", help="the project's public key, or a file that has it")
    sub.add_argument("--head", type=Path, metavar="FILE", help="an earlier pack or ledger.head")
    sub.add_argument("--model", help="@champion (default), @candidate or N")
    sub = command("reproduce", "evidence", "train a version again, and report the difference")
    sub.add_argument("model", metavar="N")
    sub.add_argument("--keep", action="store_true", help="keep its restored data and config")
    sub = command("accesses", "evidence", "list who read or exported patient data")
    sub.add_argument("--last", type=int, default=50, metavar="N", help="50; 0 for all")
    sub.add_argument("--server", action="store_true", help="list the server's decisions instead")
    sub = command("token", "use", "sign an expiring token for a caller of the server")
    sub.add_argument("subject", metavar="NAME")
    for name in ("role", "site", "purpose"):
        sub.add_argument(f"--{name}", required=True, action="append", help="may be repeated")
    sub.add_argument("--hours", type=float, default=8, help="until it expires; 8")
    command("patient", "people", "list where a person's data was used").add_argument(
        "id", metavar="ID"
    )
    sub = decision(
        "withdraw", "remove a person's data; a preview unless confirmed", "people", False
    )
    sub.add_argument("id", nargs="?", metavar="ID")
    sub.add_argument("--confirm", action="store_true", help="do it; this cannot be undone")
    sub.add_argument("--unseen", action="store_true", help="even if nothing is held of them yet")
    sub.add_argument("--resume", action="store_true", help="finish all, as after a restore")
    command("deploy", "team", "make Prefect's deployments what pipelines.yaml says")
    sub = command("up", "team", "run Prefect, MLflow and workers on loopback, until stopped")
    sub.add_argument("--prefect-port", type=int, default=4200, metavar="P", help="4200; 0 for any")
    sub.add_argument("--mlflow-port", type=int, default=5000, metavar="P", help="5000; 0 for any")
    sub.add_argument("--pool", action="append", help="to work in; by default all of pipelines.yaml")
    command("push", "team", "send outputs, models and their archive to DVC's default remote")
    command("pull", "team", "get the current outputs, the champion and the candidate")
    sub = command("backup", "team", "write the whole project to one file")
    sub.add_argument("--out", required=True, type=Path, metavar="X.tar|X.age")
    sub.add_argument("--without-key", action="store_true", help="keep the project's key out of it")
    sub = command("restore", "team", "make a project of a backup")
    sub.add_argument("backup", type=Path, metavar="X.tar|X.age")
    sub.add_argument("--keys", type=Path, metavar="FILE", help="those that it is encrypted with")
    sub.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    command("rekey", "team", "make a new encryption key, and encrypt the remotes with it")
    sub = command("gc", "team", "remove models that were never in use; a preview unless confirmed")
    sub.add_argument("--keep", type=int, default=3, metavar="N", help="also keep the newest; 3")
    sub.add_argument("--confirm", action="store_true", help="do it; this cannot be undone")
    sub = command("doctor", "machine", "check this machine and the project's services")
    sub.add_argument("--mend", action="store_true", help="replace corrupt objects of the cache")
    sub = command("weights", "machine", "fetch pretrained weights ahead of a run")
    sub.add_argument("model", nargs="?", metavar="MODEL", help="by default train.model")
    sub.add_argument("--out", type=Path, metavar="X.safetensors", help="a copy, to carry elsewhere")
    sub = command("demo", "demo", "run the whole roadmap on a synthetic cohort")
    sub.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    sub = command("step", "run", "do one step's bare work; this is what dvc.yaml calls")
    sub.add_argument("name", metavar="STEP")
    parser.description = f"{vitrail.__doc__}\n\n{_by_topic(texts)}"
    return parser
