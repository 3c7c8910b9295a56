"""Enter alerts in the ledger, and pass them on. Neither place gets a cell value."""

import html
import os
from collections.abc import Sequence
from functools import partial

from vitrail.errors import Unavailable
from vitrail.files import Json
from vitrail.monitoring.log import iso_time
from vitrail.project import database
from vitrail.project.layout import Project
from vitrail.release.ledger import Ledger, append, read_ledger

WEBHOOK = "VITRAIL_WEBHOOK"
_SENT = "webhook has entries up to"


def raise_alerts(
    project: Project, version: int, min_shift: float, alerts: Sequence[Json], until: float
) -> None:
    """An open alert is not entered again, nor is an accepted one until it grows by `min_shift`."""
    newest = iso_time(until)  # of its cases

    def decide(alert: Json, ledger: Ledger) -> Json | None:
        accepted = ledger.accepted.get(alert["id"])
        if alert["id"] in ledger.raised or (
            accepted and alert["size"] < accepted["size"] + min_shift
        ):
            return None
        entry = {key: alert[key] for key in ("id", "kind", "size")}
        return entry | {
            "event": "alert",
            "version": version,
            "message": alert["summary"],
            "until": newest,
        }

    for alert in alerts:
        append(project, partial(decide, alert))


def post(body: Json, text: str) -> None:
    """To the webhook, if there is one."""
    if not (url := os.environ.get(WEBHOOK, "").strip()):
        return
    import requests

    body = body | {"text": html.escape(text, quote=False)}  # chat tools read < and & as markup
    try:
        status = requests.post(url, json=body, timeout=10, allow_redirects=False).status_code
        fault = "" if status < 300 else f"status {status}"
    except requests.RequestException as error:  # its message has the URL, which may be a secret
        fault = type(error).__name__
    if fault:
        raise Unavailable(f"{WEBHOOK} did not take a message ({fault}).")


def notify(project: Project, problem: str) -> None:
    """Post the alerts that the webhook has not had yet."""
    if not os.environ.get(WEBHOOK, "").strip():
        return
    ledger = read_ledger(project)
    with database.transaction(project) as connection:
        sent = int(database.read_setting(connection, _SENT) or 0)
    keys = ("id", "kind", "size", "message", "version")
    if alerts := [
        {k: own[k] for k in keys} for own in ledger.raised.values() if own["number"] > sent
    ]:
        text = " ".join(f"{problem}, version {own['version']}: {own['message']}" for own in alerts)
        post(
            {"problem": problem, "event": "alert", "champion": ledger.champion, "alerts": alerts},
            text,
        )
        with database.transaction(project) as connection:
            database.write_setting(connection, _SENT, str(len(ledger.entries)))
