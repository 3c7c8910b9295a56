"""A model's bill of materials, in CycloneDX 1.6."""

import uuid
from urllib.parse import quote

from vitrail.files import Json


def _component(type_: str, reference: str, name: str, digest: str | None, **more: object) -> Json:
    hashes = {"hashes": [{"alg": "SHA-256", "content": digest}]} if digest else {}
    return {"type": type_, "bom-ref": reference, "name": name, **hashes, **more}


def bill_of_materials(chain: Json) -> Json:
    problem, training, code = chain["problem"], chain["training"], chain["code"]
    described = [
        {
            "type": "dataset",
            "name": "Training, validation and test cases",
            "sensitiveData": [] if chain["synthetic"] else ["health data"],
        }
    ]
    parts = [
        _component(
            "data", "data", f"{problem['name']} data", chain["data"]["version"], data=described
        ),
        _component("application", "vitrail", "vitrail", code["files"], version=code["version"]),
        _component("platform", "python", "Python", None, version=code["python"]),
    ]
    if weights := training["weights"]:
        more: Json = {"description": f"Starting weights, from {weights['origin']}"}
        more |= (
            {"licenses": [{"license": {"name": weights["licence"]}}]} if weights["licence"] else {}
        )
        parts.append(
            _component(
                "machine-learning-model", "start", training["model"], weights["sha256"], **more
            )
        )
    if text := training["text_weights"]:
        name = training["plan"]["model"]["text"].get("name", "a local text encoder")
        parts.append(_component("machine-learning-model", "text start", name, text["sha256"]))
    for name, version in code["packages"].items():
        if name != "vitrail":
            purl = f"pkg:pypi/{quote(name)}@{quote(version)}"
            parts.append(_component("library", purl, name, None, version=version, purl=purl))
    metrics = [
        {
            "type": own["name"],
            "value": str(own["value"]),
            "confidenceInterval": {"lowerBound": str(own["low"]), "upperBound": str(own["high"])},
        }
        for own in (chain["judgement"] or {"metrics": []})["metrics"]
        if own["value"] is not None
    ]
    card = {
        "modelParameters": {
            "task": problem["kind"],
            "modelArchitecture": training["model"],
            "datasets": [{"ref": "data"}],
        },
        "quantitativeAnalysis": {"performanceMetrics": metrics},
        "considerations": {
            "useCases": list(filter(None, [problem["intended_use"]])),
            "technicalLimitations": list(filter(None, [problem["limits"]])),
        },
    }
    model = _component(
        "machine-learning-model",
        "model",
        problem["name"],
        chain["bundle"],
        version=str(chain["version"]),
        modelCard=card,
    )
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.UUID(chain["bundle"][:32], version=4).urn,
        "version": 1,
        "metadata": {"timestamp": training["time"], "component": model},
        "components": parts,
        "dependencies": [{"ref": "model", "dependsOn": [own["bom-ref"] for own in parts]}],
    }
