"""A judgement, for people and for programs."""

from vitrail.files import Json
from vitrail.text import interval, metric_name


def verdict_summary(judgement: Json, every_gate: bool) -> tuple[Json, list[str]]:
    data = {
        key: judgement[key] for key in ("verdict", "gates", "not_judged", "metrics", "synthetic")
    }
    gates, not_judged = judgement["gates"], judgement["not_judged"]
    passed = sum(gate["verdict"] == "pass" for gate in gates)
    lines = [f"Verdict: {judgement['verdict']} ({passed} of {len(gates)} gates passed)"]
    lines += [
        f"  {gate['verdict']}, {gate['name']}: {gate['message']}"
        for gate in gates
        if every_gate or gate["verdict"] != "pass"
    ]
    lines += [f"  not judged, {item['name']}: {item['message']}" for item in not_judged]
    lines.append(f"On {judgement['metrics'][0]['patients']:,} test patients, with 95% intervals:")
    lines += [
        f"  {metric_name(m['name']):<18} {interval(m['value'], m['low'], m['high'])}"
        for m in judgement["metrics"]
    ]
    return data, lines
