"""The figures of `image-text` and `report`.

python benchmarks/texts.py extraction DATA [--peer PYTHON]  # IU's reports, against their MeSH tags
python benchmarks/texts.py drafts [--preset NAME]...        # synthetic: every writer, on phantoms
python benchmarks/texts.py fairness                         # synthetic: taught to miss in women
python benchmarks/texts.py prompts DATA [--preset NAME]... [--unseen CLASS]  # HAM10000
python benchmarks/texts.py notes DATA                       # covid-cxr, with its case notes
python benchmarks/texts.py published DATA                   # OpenAI's CLIP, beside open_clip

DATA is the folder that holds the public data sets. PYTHON has medspacy.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from records import project, vitrail

# By finding, the MeSH tags that stand for it.
TAGS = {
    "cardiomegaly": "Cardiomegaly|Cardiac Shadow/.*(enlarged|borderline)",
    "opacity": "Opacity",
    "atelectasis": "Pulmonary Atelectasis",
    "granuloma": ".*Granuloma",
    "scarring": "Cicatrix",
    "pleural effusion": "Pleural Effusion",
    "atherosclerosis": "Atherosclerosis",
    "nodule": "Nodule",
    "airspace disease": "Airspace Disease",
    "catheter": "Catheters",
    "scoliosis": "Scoliosis",
    "fracture": "Fractures",
    "low lung volumes": "Lung/.*hypoinflation",
    "hyperinflation": "Lung/.*hyperdistention",
    "tortuous aorta": "Aorta.*tortuous",
    "degenerative change": ".*/degenerative|Spondylosis|Osteophyte",
    "infiltrate": "Infiltrate",
    "vascular congestion": "Pulmonary Congestion",
    "hiatal hernia": "Hernia, Hiatal",
    "emphysema": "(Pulmonary |Bullous )?Emphysema",
    "pneumonia": "Pneumonia",
    "pulmonary edema": "Pulmonary Edema",
    "consolidation": "Consolidation",
    "pneumothorax": "Pneumothorax",
    "elevated hemidiaphragm": "Diaphragm/.*elevated",
}
# The same terms, with medspaCy's own sentences and ConText rules.
PEER = """
import json, sys, time
import medspacy
from loguru import logger
from medspacy.ner import TargetRule
logger.remove()
texts, terms = json.load(sys.stdin)
nlp = medspacy.load()
def pattern(slots):
    gap = lambda reach: [{"IS_PUNCT": False, "OP": "{0,%d}" % reach}] * bool(reach)
    return [own for regex, reach in slots for own in [*gap(reach), {"LOWER": {"REGEX": regex}}]]
nlp.get_pipe("medspacy_target_matcher").add([TargetRule(k, k, pattern(own)) for k, own in terms])
started, denied = time.monotonic(), ("is_negated", "is_hypothetical", "is_family")
found = [[e.label_ for e in doc.ents if not any(getattr(e._, k) for k in denied)]
         for doc in nlp.pipe(texts)]
print(json.dumps([found, time.monotonic() - started]))
"""


def extraction(args, scratch):
    """The rules were written on the reports with even numbers. These have odd ones."""
    from sklearn.metrics import precision_recall_fscore_support

    from vitrail.data.open_i import read_collection
    from vitrail.kinds.extracted import reports_in
    from vitrail.language.extraction import extractor_of, stated
    from vitrail.language.terms import slots_of
    from vitrail.problem.vocabulary import Vocabulary

    table = read_collection(args.data / "iu-xray-reports/NLMCXR_reports.tgz")
    table = table.drop_duplicates("report").query("mesh != 'No Indexing'")
    table = table[table.report.str[3:].astype(int) % 2 == 1]
    tags, vocabulary = table.mesh.str.split("|"), Vocabulary(extends="chest").whole
    truth = [[any(re.match(own, tag) for tag in row) for own in TAGS.values()] for row in tags]
    started, texts = time.monotonic(), reports_in(table.text, vocabulary).tolist()
    cleaned, found = time.monotonic(), list(map(stated, map(extractor_of(vocabulary), texts)))
    results = {"vitrail": (found, time.monotonic() - cleaned)}
    print(f"{len(table):,} reports, cleaned in {cleaned - started:.2f} s")
    if args.peer:
        terms = [
            (
                name,
                [(f"^({'|'.join(s.words).replace('*', '.*')})$", s.reach) for s in slots_of(own)],
            )
            for name, entry in vocabulary["findings"].items()
            for own in (name, *entry["terms"])
        ]
        given = json.dumps([texts, terms]).encode()
        results["medspaCy"] = json.loads(
            subprocess.check_output([args.peer, "-c", PEER], input=given)
        )
    for name, (found, seconds) in results.items():
        calls = [[own in row for own in TAGS] for row in found]
        micro = precision_recall_fscore_support(truth, calls, average="micro")[:3]
        each = precision_recall_fscore_support(truth, calls)[2].round(2)
        print(f"{name}: precision, recall and F1 {np.round(micro, 3)} in {seconds:.2f} s")
        print(dict(zip(TAGS, each.tolist(), strict=True)))


def evaluated(folder):
    """Prints the figures of a whole run."""
    result = vitrail(folder, "evaluate")
    training = json.loads((folder / "artifacts/train/training.json").read_text())
    steps, level = training["reached"]["steps"], training["validation"]["everyone"]
    print(f"  {steps} steps; validation {level:.3f}")
    rows = {"test": [own for own in result["metrics"] if not own["group"]]}
    rows |= {own["name"]: own["levels"] for own in result["controls"]}
    rows |= {name: row for own in result["further"] for name, row in own["rows"].items()}
    for name, row in rows.items():
        shown = [
            f"{own['name']} {own['value']:.3f}" for own in row[1:6] if own["value"] is not None
        ]
        first = "{name} {value:.3f} ({low:.3f} to {high:.3f})".format(**row[0])
        print(f"  {name}: {first}, {', '.join(shown)}", flush=True)


def phantoms(scratch, preset, minutes, **more):
    from reported import reported_project

    train = {"model": preset, "max_minutes": minutes, "image_size": 96}
    quick = {"stress_cases": 0, "explained_cases": 0}
    return reported_project(scratch / preset, "report", 2400, train=train, evaluation=quick, **more)


def drafts(args, scratch):
    from vitrail.data.bags import one_row_each
    from vitrail.language.design import WRITINGS
    from vitrail.models.predictor import load_predictor
    from vitrail.project.layout import Project
    from vitrail.release.registry import trained_bundle
    from vitrail.stats.estimates import Engine
    from vitrail.steps.prepare import cases_with_sides, open_store

    for preset in args.preset or WRITINGS:
        print(preset)
        evaluated(folder := phantoms(scratch, preset, args.minutes or 1.5))
        store, model = open_store(own := Project.at(folder)), load_predictor(trained_bundle(own))
        test = one_row_each(cases_with_sides(own, store).query("side == 'test'"))
        inputs, random = store.inputs_of(test), np.random.default_rng(1)
        controls = {
            "run on shuffled images": model.score(
                [inputs[n] for n in random.permutation(len(test))]
            ),
            "reports dealt out at random": pd.DataFrame({"draft": random.permutation(test.text)}),
        }
        for name, results in controls.items():
            level = next(
                Engine(model.kind.scored(results, test.target), test.unit).overall(["level"])
            )
            print(f"  {name}: f1 {level.value:.3f} ({level.low:.3f} to {level.high:.3f})")
        features, counts = model.features(list(map(model.prepare, inputs[:128])))
        for size, count in ((64, 128), (1, 16)):
            found = {}
            for cached in (True, False):
                started = time.monotonic()
                parts = features[:count].split(size)
                texts = [model.network.drafts(part, counts[:size], cached) for part in parts]
                found[cached] = texts, time.monotonic() - started
            print(
                f"  beam search, {size} at once: {1000 * found[True][1] / count:.1f} ms a report, "
                f"{found[False][1] / found[True][1]:.1f} times as fast as uncached; "
                f"same text: {found[True][0] == found[False][0]}"
            )


def fairness(args, scratch):
    """Two in three of the women's reports outside the test side leave their findings out."""
    random = np.random.default_rng(0)

    def unsaid(row):
        return row["sex"] == "female" and row["side"] != "test" and random.random() < 2 / 3

    for name, more in (("fair", {}), ("taught to miss", {"unsaid": unsaid})):
        folder = phantoms(scratch / name, "transformer", args.minutes or 1, **more)
        command = [sys.executable, "-m", "vitrail", "-C", folder, "--json", "gate"]
        result = json.loads(subprocess.run(command, capture_output=True).stdout)
        print(f"{name}: {result['verdict']}")
        for own in result["gates"]:
            if own["verdict"] != "pass" or (own["name"], own["metric"]) == ("fairness", "missed"):
                print(f"  {own['name']}, {own['verdict']}: {own['message']}", flush=True)


def prompts(args, scratch):
    for preset in args.preset or ["clip"]:
        print(preset)
        changes = {"train": {"model": preset, "max_minutes": args.minutes or 5}}
        changes |= {"data": {"unseen": args.unseen}, "evaluation": {"stress_cases": 0}}
        evaluated(project(scratch / preset, "ham10000-text", args.data, **changes))


def notes(args, scratch):
    for kind in ("image-text", "report"):
        print(kind)
        evaluated(project(scratch / kind, "covid-cxr-notes", args.data, problem={"kind": kind}))


def published(args, scratch):
    import open_clip
    import torch
    from huggingface_hub import hf_hub_download

    from vitrail.models.predictor import load_predictor
    from vitrail.project.layout import Project
    from vitrail.release.registry import trained_bundle

    repository = "timm/vit_base_patch32_clip_224.openai"
    *_, weights = (
        hf_hub_download(repository, name)
        for name in ("open_clip_config.json", "open_clip_model.safetensors")
    )
    train = {"model": "vit_base_patch32_clip_quickgelu_224", "weights": weights, "image_size": 224}
    train |= {"options": {"frozen": True}, "precision": "float32"}
    quick = {"stress_cases": 0, "explained_cases": 0}
    evaluated(folder := project(scratch, "ham10000-text", args.data, train=train, evaluation=quick))
    own, texts = load_predictor(trained_bundle(Project.at(folder))), ["a mole", "a chest X-ray"]
    theirs, pixels = (
        open_clip.create_model(f"hf-hub:{repository}").eval(),
        torch.rand(4, 3, 224, 224),
    )
    with torch.no_grad():
        images = own.network.images(own.network.encode(255 * pixels), None, 4)
        wanted = theirs.encode_image(own.network.normalise(255 * pixels), True)
        wanted = wanted @ theirs.encode_text(open_clip.tokenize(texts), True).T
    print(f"Similarities are within {(images @ own._places(texts).T - wanted).abs().max():.1g}.")


if __name__ == "__main__":
    studies = (extraction, drafts, fairness, prompts, notes, published)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("study", choices=[own.__name__ for own in studies])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--preset", action="append")
    parser.add_argument("--unseen", action="append")
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[arguments.study](arguments, Path(folder))
