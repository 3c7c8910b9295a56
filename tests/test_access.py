import json
import shutil
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from helpers import configure, eventually, query, vitrail
from servers import TOKEN, Server

from vitrail.errors import Unavailable
from vitrail.monitoring.decisions import Decision, DecisionLog, suspicious
from vitrail.problem.access import Access
from vitrail.project.layout import Project
from vitrail.project.tokens import issue
from vitrail.serving.callers import Refused, SignedTokens
from vitrail.steps.pipelines import alert_state

RULES = [
    {"role": "radiologist", "site": ["north", "south"], "purpose": "treatment"},
    {"role": "auditor", "site": "*", "purpose": "quality", "other_sites": True},
]
USUAL = {"role": ["Radiologist"], "site": ["north"], "purpose": ["treatment"]}


@pytest.fixture(scope="module")
def server(first_run, tmp_path_factory):
    folder = shutil.copytree(first_run[0], tmp_path_factory.mktemp("access") / "project")
    configure(folder, serve={"access": {"allow": RULES, "site_column": "site"}})
    with Server(folder) as own:
        yield own


def token(server, seconds=60, **changes):
    return issue(Project.at(server.folder), "caller", USUAL | changes, seconds)


def altered(server):
    header, _, signature = token(server, role=["porter"]).split(".")
    return ".".join([header, token(server).split(".")[1], signature])


def call(server, given, site="north", purpose=None):
    headers = {"Authorization": given and f"Bearer {given}", "X-Purpose": purpose}
    image = min((server.folder / "export/images").glob("*0010-0.dcm"))
    return server.post(image, headers=headers, site=site)


def claims(server):
    return jwt.decode(token(server), options={"verify_signature": False})


TWO = {"purpose": ["treatment", "research"]}
AUDITOR = {"role": ["auditor"], "purpose": ["quality"]}
CASES = {
    "a caller whom a rule allows": (token, {}, 200),
    "no token": (lambda s: None, {}, 401),
    "an expired token": (lambda s: token(s, -60), {}, 401),
    "a token that lasts too long": (lambda s: token(s, 30 * 86400), {}, 401),
    "an altered token": (altered, {}, 401),
    "an unsigned token": (lambda s: jwt.encode(claims(s), None, "none"), {}, 401),
    "a token with another key": (
        lambda s: jwt.encode(claims(s), jwt.Key.load("k" * 32, "HS256"), "HS256"),
        {},
        401,
    ),
    "the shared token": (lambda s: TOKEN, {}, 401),
    "a site that no rule has": (lambda s: token(s, site=["east"]), {"site": "east"}, 403),
    "a case of another site": (token, {"site": "south"}, 403),
    "a case of no site": (token, {"site": ""}, 403),
    "a role that no rule has": (lambda s: token(s, role=["porter"]), {}, 403),
    "a purpose that no rule has": (lambda s: token(s, purpose=["research"]), {}, 403),
    "one rule's role and another's purpose": (lambda s: token(s, purpose=["quality"]), {}, 403),
    "a purpose that the token lacks": (
        lambda s: token(s, purpose=["research"]),
        {"purpose": "treatment"},
        403,
    ),
    "two purposes, and none named": (lambda s: token(s, **TWO), {}, 403),
    "two purposes, and one named": (lambda s: token(s, **TWO), {"purpose": "treatment"}, 200),
    "any site, where a rule says so": (lambda s: token(s, **AUDITOR), {"site": "east"}, 200),
    "no site, where any would do": (lambda s: token(s, **AUDITOR, site=[]), {}, 403),
}


@pytest.mark.parametrize("case", CASES)
def test_each_request_is_decided_and_logged(server, case):
    def logged():
        rows = vitrail(server.folder, "accesses", "--server", "--last", 0).json["decisions"]
        return Counter(own["outcome"] == "allowed" for own in rows for _ in range(own["requests"]))

    (make, options, status), before = CASES[case], logged()
    assert call(server, make(server), **options).status_code == status
    eventually(lambda: logged() - before == {status == 200: 1}, 5)


def test_the_command_signs_a_token_and_a_prediction_names_its_caller(server):
    options = [part for name, (value,) in USUAL.items() for part in (f"--{name}", value)]
    answer = call(server, vitrail(server.folder, "token", "ward 3", *options).json["token"]).json()
    statement = f"select record from predictions where id = '{answer['id']}'"
    ((record,),) = query(server.folder / ".vitrail/predictions.db", statement)
    assert json.loads(record)["caller"] == {"subject": "ward 3", "purpose": "treatment"}
    assert vitrail(server.folder, "token", "ward 3", *options, "--hours", 25).code == 2


def test_repeated_refusals_raise_an_alert_that_retrains_nothing(server):
    for _ in range(20):
        call(server, "guess")
    (alert,) = eventually(lambda: vitrail(server.folder, "status").json["alerts"], 20)
    assert (alert["kind"], alert_state(Project.at(server.folder))) == ("access", "")


def test_a_surge_and_a_token_in_many_hands_are_unusual(released):
    def patterns(*rows):
        log.note(
            {Decision(now - ago, who, "r", "s", "p", at, "allowed"): n for ago, who, at, n in rows}
        )
        return [own["summary"][11:24] for own in suspicious(log, now)]

    with DecisionLog(Project.at(released)) as log:
        now = int(time.time())
        assert patterns((86400, "a", "x", 100), (0, "a", "x", 250), (0, "new", "y", 290)) == []
        assert patterns((60, "a", "x", 60)) == ["sent 310 requ"]
        assert patterns((0, "new", "y", 20)) == ["sent 310 requ"] * 2
        assert "came from 6 a" in patterns(*((0, "b", str(n), 1) for n in range(6)))


def test_an_issuers_tokens_are_checked_against_its_published_keys(released):
    key, other = (rsa.generate_private_key(65537, 2048) for _ in range(2))

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"jwks_uri": f"{url}/keys", "keys": [public | {"kid": "1"}]}).encode()
            )

    with HTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        url, project = f"http://127.0.0.1:{issuer.server_port}", Project.at(released)
        access = Access(issuer=url, audience="vitrail", claims={"role": "realm.roles"})
        good = {"iss": url, "aud": "vitrail", "sub": "u1", "exp": time.time() + 60, "site": "north"}
        good |= {"realm": {"roles": ["a", "b"]}}

        def signed(by=key, **changes):
            return jwt.encode(good | changes, jwt.Key.load(by, "RS256"), "RS256", {"kid": "1"})

        identify = SignedTokens(project, access)
        assert identify(signed()).attributes == {
            "role": ["a", "b"],
            "site": ["north"],
            "purpose": [],
        }
        wrong = [signed(other), signed(aud="mail"), signed(iss="x"), signed(exp=1)]
        for own in (*wrong, issue(project, "u1", USUAL, 60)):
            with pytest.raises(Refused):
                identify(own)
        issuer.shutdown()
    with pytest.raises(Unavailable):
        SignedTokens(project, access)(signed())
