"""Where models stand, in the words that several commands share."""

from vitrail.files import Json
from vitrail.release.ledger import Ledger
from vitrail.text import metric_name, with_interval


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
    lines += [f"  {metric_name(m['name']):<18} {with_interval(m)}" for m in judgement["metrics"]]
    return data, lines


def champion_line(ledger: Ledger) -> str:
    if not ledger.champion:
        return "Champion: none."
    waived = "; ".join(ledger.promotions[-1]["waived"])
    return f"Champion: version {ledger.champion}{waived and f', under a waiver: {waived}'}."


def alert_lines(alerts: list[Json], are_open: bool = True) -> list[str]:
    lines = [f"Alert {alert['id']}: {alert['message']}" for alert in alerts]
    how = (
        "Once its cause is known, close an alert with `vitrail accept ID --by NAME --reason TEXT`."
    )
    return lines + [how] * (are_open and bool(alerts))
