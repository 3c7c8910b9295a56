"""Sites on loopback, over real TLS. Each has a synthetic cohort of its own."""

import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common import bytes_to_ndarray
from helpers import (
    BIN,
    cases_of,
    configure,
    eventually,
    free_port,
    make_project,
    read_manifest,
    vitrail,
)
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from vitrail.data.bags import one_row_each
from vitrail.data.phantom import write_cohort
from vitrail.errors import InputError, Unavailable
from vitrail.federation import leading, learner, links, masking, messages
from vitrail.models.bundle import Bundle
from vitrail.models.predictor import load_predictor
from vitrail.problem.config import load_config
from vitrail.project.key import load_key
from vitrail.project.layout import Project
from vitrail.release.ledger import read_ledger
from vitrail.release.policy import looser
from vitrail.release.sites import about_sites
from vitrail.steps import site
from vitrail.steps.define import step_config
from vitrail.steps.jobs import make_job, training_rows
from vitrail.steps.prepare import cases_with_sides, open_store
from vitrail.training.journal import Journal
from vitrail.training.recipe import Recipe

NAMES = ["north", "south", "east", "west"]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    for seed, name in enumerate(NAMES):
        write_cohort(folder / "cohort", 90 + 30 * seed, seed=10 + seed, faults=False)
        make_project(folder / name, folder / "cohort")
        shutil.rmtree(folder / "cohort")
        configure(folder / name, evaluation={"stress_cases": 0, "explained_cases": 0})
        assert vitrail(folder / name, "audit").code == 0
    return folder


@pytest.fixture
def federate(prepared, tmp_path):
    """Gives copies of the projects one block. The first leads."""

    def make(count=3, **settings):
        folders = [tmp_path / name for name in NAMES[:count]]
        for folder in folders:
            if not folder.exists():
                shutil.copytree(prepared / folder.name, folder)
        keys = {own.name: vitrail(own, "site", "--key").json["key"] for own in folders}
        block = {"sites": keys, "lead": "North", "address": f"127.0.0.1:{free_port()}", "rounds": 3}
        for folder in folders:
            configure(folder, federation=block | {"wait_seconds": 120} | settings)
            assert vitrail(folder, "step", "define").code == 0
        return folders

    return make


class Gone(BaseException):
    pass


@contextmanager
def answering(folders, meddle=lambda name, request, answer: answer(request), again=False):
    """As `vitrail site` does, in threads. One whose `meddle` raises Gone hangs up."""
    stop = threading.Event()

    def serve(project):
        federation, name = site._standing(project, leads=False)
        while not stop.wait(0.05):
            if not links.is_listening(federation.address):
                continue
            with site._member(project, name) as own:
                try:
                    links.call(federation, own.key.signer, lambda r: meddle(name, r, own.answer))
                except Gone:
                    if not again:
                        return

    threads = [threading.Thread(target=serve, args=[Project.at(own)]) for own in folders]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def train(folders, **how):
    """The train step's own work, without MLflow and the ledger. Returns the bundle's folder."""
    project = Project.at(folders[0])
    config, store = step_config(project, "train"), open_store(project)
    rows, recipe = training_rows(project, store, config), Recipe(**config["train"])
    job = make_job(project, store, rows, config, recipe, folders[0] / "jobs", 0)
    with answering(folders[1:], **how):
        site.train_across(project, job, rows, lambda event: None)
    return Path(job.folder, "bundle")


def account(bundle):
    return Bundle.load(bundle).origin["federation"]


def stage_of(request):
    records = messages.decoded(request).content.config_records
    return records.get("secaggplus_configs", {}).get("stage")


@pytest.fixture
def steady(monkeypatch):
    """Each site's update is its number of training cases, in thousandths, for every weight."""
    factors = {}

    def learn(self, weights, terms):
        factor = factors.get(self.store.folder.parent.parent.name, 1)
        return factor * np.full_like(weights, self.size / 1000), 1

    monkeypatch.setattr(learner.Learner, "learn", learn)
    return factors


def moved(bundle):
    """How far training moved a weight that starts at 0, and the sites' numbers of cases."""
    bias = load_file(bundle / "weights.safetensors")["encoder.norm.bias"]
    assert bias.std() < 1e-4
    sites = account(bundle)["sites"]
    return bias.mean(), np.array([sites[n]["cases"]["train"] for n in NAMES if n in sites])


def test_three_processes_train_and_judge_one_model(federate, prefect_home, tmp_path):
    lead, *others = folders = federate()

    @contextmanager
    def running(folder):
        with subprocess.Popen([BIN / "vitrail", "-C", folder, "site"]) as process:
            try:
                yield process
            finally:
                process.terminate()
        assert process.returncode == 0

    with ExitStack() as stack:
        for folder in others:
            stack.enter_context(running(folder))
        result = vitrail(lead, "run")
    assert result.json["promoted"], result.text
    entered = read_ledger(Project.at(lead)).models[1]["federation"]
    assert [own["rounds"] for own in entered["sites"].values()] == [3, 3, 3]

    tables = []
    for folder in folders:
        vitrail(lead, "predict", folder / "export/images", "--out", tmp_path / "scores.csv")
        scores = pd.read_csv(tmp_path / "scores.csv")
        scores = scores.set_index(scores.input.str.rpartition("/")[2]).p_opacity
        test = cases_of(folder).query("side == 'test'")
        score = scores[test.image.str.rpartition("/")[2]].to_numpy()
        tables.append(test.assign(score=score, site=folder.name))
    metrics = vitrail(lead, "evaluate").json["metrics"]
    found = {
        own["group"].get("site"): own
        for own in metrics
        if own["name"] == "auroc" and set(own["group"]) <= {"site"}
    }
    values = [roc_auc_score(own.target == "opacity", own.score) for own in tables]
    overall = np.average(values, weights=[(own.target == "opacity").sum() for own in tables])
    assert [found[name]["value"] for name in [*NAMES[:3], None]] == pytest.approx(
        [*values, overall]
    )
    assert found[None]["patients"] == sum(own.unit.nunique() for own in tables)
    gates = vitrail(lead, "gate").json["gates"]
    assert {"site": "east"} in [own["group"] for own in gates if own["name"] == "fairness"]
    assert "secure aggregation" in (lead / "artifacts/reports/model-card-1.html").read_text()
    assert "south" in vitrail(lead, "lineage", as_json=False).text
    assert vitrail(lead, "verify").json["ok"]
    assert vitrail(lead, "export", "--out", tmp_path / "pack.zip").code == 0
    assert vitrail(lead, "verify", tmp_path / "pack.zip").json["ok"]
    assert "alerts" in vitrail(lead, "monitor", "--input", others[0] / "export/manifest.csv").json
    assert "other sites" in vitrail(lead, "reproduce", "1").json["error"]

    # What a site gave is in its own ledger, binds its split, and is told of at a withdrawal.
    given = read_ledger(Project.at(others[0])).events("contributed")
    assert [own["work"] for own in given] == ["train", "test"]
    before = cases_of(others[0])
    configure(others[0], split={"seed": 5})
    assert vitrail(others[0], "audit").code == 0
    assert cases_of(others[0]).side.tolist() == before.side.tolist()
    assert "`north`" in vitrail(others[0], "withdraw", before.patient_id[0], as_json=False).text

    # A site that is lost after training holds the verdict back, until it is there again.
    def lose(name, request, answer):
        if name == "east" and messages.decoded(request).metadata.message_type == "query.moves":
            raise Gone
        return answer(request)

    configure(lead, train={"seed": 1})
    with answering(others, lose):
        result = vitrail(lead, "run")
    assert (result.json["verdict"], result.json["champion"]) == ("insufficient", 1), result.text
    assert "not tested at `east`" in result.text
    with answering(others):
        result = vitrail(lead, "run")
    assert result.with_status("ran") == ["scan", "evaluate", "gate"]
    assert result.json["champion"] == 2, result.text
    assert "non_inferiority" in [own["name"] for own in result.json["gates"]]
    assert vitrail(lead, "status").json["stale"] == []


def test_no_message_holds_pixels_ids_or_a_plain_update(federate):
    folders, sent = federate(), []

    def overhear(name, request, answer):
        sent.append((name, request, reply := answer(request)))
        return reply

    with answering(folders[1:], overhear):
        assert vitrail(folders[0], "evaluate").code == 0
    for folder in folders[1:]:
        traffic = b"".join(a + b for name, a, b in sent if name == folder.name)
        cases, store = cases_of(folder), open_store(Project.at(folder))
        columns = ("patient_id", "image", "patient", "case", "source", "pixels")
        private = [value.encode() for column in columns for value in cases[column].unique()[:40]]
        for image in store.images(cases.source[:20]):
            row = image.pixels[len(image.pixels) // 2].ravel()[20:36]
            private += [row.tobytes(), row.astype(np.float32).tobytes()]
        assert all(private)
        assert not [own for own in private if own in traffic]
        assert store.data_version.encode() in traffic  # so the search can find what is there
    updates = [reply for _, request, reply in sent if stage_of(request) == "collect_masked_vectors"]
    assert len(updates) == 6
    for reply in map(messages.decoded, updates):
        assert not any(reply.content.array_records.values())
        vector = bytes_to_ndarray(reply.content["secaggplus_configs"]["masked_params"][1]) / 2**32
        assert np.histogram(vector, 8, (0, 1))[0] / len(vector) == pytest.approx(1 / 8, abs=0.01)


@pytest.mark.parametrize("aggregate", ["secure", "average", "robust"])
def test_updates_are_averaged_by_size(federate, steady, aggregate):
    folders = federate(aggregate=aggregate)
    shift, sizes = moved(train(folders))
    assert shift == pytest.approx(3 * np.average(sizes, weights=sizes) / 1000, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("classification", {"method": "linear", "steps": None, "max_minutes": 0.02}),
        ("multilabel", {"method": "lora"}),
        ("classification", {"model": "test_resnet"}),
    ],
)
def test_the_bundle_scores_as_the_sites_did(federate, kind, settings):
    """Its thresholds are the mean of the validation scores that they reported."""
    folders = federate(2, aggregate="average")
    for folder in folders:
        data = {"positive": None, "negative": "clear"} if kind == "multilabel" else {}
        configure(folder, problem={"kind": kind}, data=data, train=settings)
        assert vitrail(folder, "audit" if data else "step", *["define"] * (not data)).code == 0
    predictor, scores = load_predictor(train(folders)), []
    for project in map(Project.at, folders):
        cases = cases_with_sides(project, store := open_store(project))
        held_out = one_row_each(cases[cases.side == "validation"])
        scores.append(predictor.score(store.inputs_of(held_out)))
    means = predictor.kind.scores_in(pd.concat(scores)).mean(axis=0)
    assert predictor.kind.thresholds == pytest.approx(means, abs=0.02)


def test_the_robust_aggregate_leaves_out_a_hostile_site(federate, steady):
    steady["south"] = -10
    shift, sizes = moved(train(federate(aggregate="robust")))
    assert len(sizes) == 2
    assert shift == pytest.approx(3 * np.average(sizes, weights=sizes) / 1000, abs=1e-4)


@pytest.mark.parametrize(
    ("aggregate", "factor"), [("secure", np.nan), ("average", np.ones((2, 1)))]
)
def test_an_unsound_update_is_left_out(federate, steady, aggregate, factor):
    steady["west"] = factor
    shift, sizes = moved(train(federate(4, aggregate=aggregate)))
    assert len(sizes) == 3
    assert shift == pytest.approx(3 * np.average(sizes, weights=sizes) / 1000, abs=1e-4)


def test_batch_statistics_that_move_far_fit_in_a_masked_update():
    before, after = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    after.running_var += 900
    after.running_mean -= 40
    update = (learner.weights_of(after) - learner.weights_of(before)).clip(-8, 8)
    learner.set_weights(before, learner.weights_of(before) + update)
    torch.testing.assert_close(before.state_dict(), after.state_dict(), rtol=1e-5, atol=0)


@pytest.mark.parametrize("stage", ["share_keys", "collect_masked_vectors", "unmask"])
def test_a_secure_round_survives_a_site_that_is_lost_in_it(federate, steady, stage):
    folders = federate(4)

    def lose(name, request, answer):
        if name == "west" and stage_of(request) == stage:
            raise Gone
        return answer(request)

    shift, sizes = moved(train(folders, meddle=lose))
    rounds = [sizes, sizes[:3], sizes[:3]]  # only one that was lost in unmasking is among them
    assert len(sizes) == 3 + (stage == "unmask")
    assert shift == pytest.approx(sum(np.average(n, weights=n) for n in rounds) / 1000, abs=1e-4)


@pytest.mark.parametrize("asked", ["train", "query.validation"])
def test_a_site_that_comes_back_takes_part_again(federate, asked):
    folders, lost = federate(), []

    def lose_once(name, request, answer):
        if name == "east" and messages.decoded(request).metadata.message_type == asked and not lost:
            lost.append(name)
            raise Gone
        return answer(request)

    found = account(train(folders, meddle=lose_once, again=True))
    assert (lost, found["sites"]["east"]["rounds"], len(found["calibrated"])) == (["east"], 3, 3)


def test_what_a_site_missed_or_accepted_is_told():
    tested = {"north": {"accepted": 0}, "south": {"accepted": 2}}
    found = {"lead": "north", "absent": [], "tested": tested, "calibrated": ["north"], "planned": 3}
    found["sites"] = {"north": {"rounds": 3}, "south": {"rounds": 1}}
    assert [own.message for own in about_sites(found)][1:] == [
        "It learnt from `south` in 1 of 3 rounds.",
        "Its calibration and thresholds were set without `south`.",
        "`south` has accepted 2 blocking findings, so these figures may be too good.",
    ]


def test_two_sites_make_no_secure_sum_and_the_model_so_far_is_kept(federate, monkeypatch):
    folders, stages = federate(), []
    waiting = links.Hub.links

    def lose_late(name, request, answer):
        if name == "east" and stage_of(request):
            stages.append(stage_of(request))
            if len(stages) > 4:
                monkeypatch.setattr(links.Hub, "links", lambda hub, *wait: waiting(hub))
                raise Gone
        return answer(request)

    found = account(train(folders, meddle=lose_late))
    assert (found["rounds"], found["planned"]) == (1, 3)


def test_a_lead_that_was_killed_goes_on_from_its_last_round(federate, steady, monkeypatch):
    folders, rounds, one_round = federate(2, aggregate="average"), [], leading.one_round

    def counted(grid, sites, weights, terms):
        rounds.append(terms["first"])
        if len(rounds) == 3:
            raise Gone
        return one_round(grid, sites, weights, terms)

    monkeypatch.setattr(leading, "one_round", counted)
    monkeypatch.setattr(Journal, "due", True)
    with pytest.raises(Gone):
        train(folders)
    shift, sizes = moved(train(folders))
    assert rounds == [0, 2, 4, 4]
    assert shift == pytest.approx(3 * np.average(sizes, weights=sizes) / 1000, abs=1e-4)


def test_a_site_that_hangs_is_hung_up_on(federate):
    folders, released = federate(2, aggregate="average"), threading.Event()
    federation = load_config(folders[0] / "params.yaml").federation
    north, south = (load_key(Project.at(own)).signer for own in folders)

    def slow(request):
        released.wait()
        return request

    with links.listening(federation, north) as hub:
        (thread := threading.Thread(target=links.call, args=(federation, south, slow))).start()
        link = eventually(hub.links)["south"]
        link.send(b"anybody?")
        assert link.receive(time.monotonic() + 0.1) is None
        assert hub.links() == {}
        released.set()
        thread.join()


def test_the_proximal_term_holds_a_site_near_the_shared_weights(federate, monkeypatch):
    lengths, learn = [], learner.Learner.learn

    def measured(self, weights, terms):
        update, steps = learn(self, weights, terms)
        lengths.append(np.linalg.norm(update))
        return update, steps

    monkeypatch.setattr(learner.Learner, "learn", measured)
    for mu in (0, 1000):
        folders = federate(2, aggregate="average", proximal=mu, rounds=1)
        train(folders)
    assert max(lengths[2:]) < 0.6 * min(lengths[:2])


def test_only_listed_keys_are_let_in_and_only_the_lead_is_answered(federate, prepared):
    folders = federate()
    federation = load_config(folders[0] / "params.yaml").federation
    north, south, east, stranger = (load_key(Project.at(prepared / own)).signer for own in NAMES)
    with links.listening(federation, north) as hub:
        assert not links.call(federation, stranger, pytest.fail)
        assert not links.call(federation, north, pytest.fail)
        assert hub.links() == {}
        threading.Thread(target=links.call, args=(federation, south, bytes)).start()
        assert list(eventually(hub.links)) == ["south"]
    with links.listening(federation, east) as hub:
        assert not links.call(federation, south, pytest.fail)
        assert hub.links() == {}
        result = vitrail(folders[1], "site")
    assert (result.code, "is not the lead" in result.json["error"]) == (2, True)


def test_a_site_gives_no_plain_update_and_nothing_unlisted(federate):
    weak = RecordDict({"secaggplus_configs": ConfigRecord({"stage": "setup", "threshold": 2})})
    requests = [Message(own, 2, "train") for own in (RecordDict(), weak)]
    with site._member(Project.at(federate()[1]), "south") as own:
        for request in [*requests, messages.question(2, "testify", scored=[])]:
            reply = messages.decoded(own.answer(messages.encoded(request)))
            assert reply.error.reason == "It failed with CheckFailed: see its log."


def test_masks_rest_on_the_whole_secret():
    """Flower's own generator gives these two secrets one mask."""
    first, second = (bytes([1, 0, 0, 0] * count + [0] * (32 - 4 * count)) for count in (0, 2))
    for end in (masking.secaggplus_mod, masking.SecAggPlusWorkflow.unmask_stage):
        make = end.__globals__["pseudo_rand_gen"]
        assert (make(first, 2**32, [(8,)])[0] != make(second, 2**32, [(8,)])[0]).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"bands": {"age": [40]}}, "other bands of `age`"),
        ({"label_map": {"clear": "normal"}}, "the lead has no class `normal`"),
        ({"max_side": 48}, "data.max_side"),
        ({"manifest": "export/coded.csv"}, "its `sex` has `1`"),
    ],
)
def test_a_site_that_means_something_else_is_named(federate, data, message):
    folders = federate(2, aggregate="average")
    coded = read_manifest(folders[1]).replace({"female": "1", "male": "2", "F": "1", "M": "2"})
    coded.to_csv(folders[1] / "export/coded.csv", index=False)
    configure(folders[1], data=data)
    vitrail(folders[1], "audit")
    with pytest.raises(InputError, match=f"`south` cannot take part: .*{message}"):
        train(folders)


def test_mistakes_in_setting_up_are_named(federate):
    lead, south, _ = federate(wait_seconds=0.1)
    with pytest.raises(Unavailable, match="`east`, `south` did not answer"):
        train([lead])
    assert "Run `vitrail site` here" in vitrail(south, "step", "train").json["error"]
    assert "use `vitrail run`" in vitrail(lead, "site").json["error"]
    config = load_config(lead / "params.yaml")
    keys, original = config.federation.sites, (lead / "params.yaml").read_text()
    for change, message in [
        ({"federation": {"sites": dict(list(keys.items())[:2])}}, "or use `average`"),
        ({"federation": {"sites": keys | {"east": keys["south"]}}}, "two sites have one key"),
        ({"federation": {"lead": "nort"}}, "found `nort`"),
        ({"federation": {"address": "https://north"}}, "HOST:PORT"),
        ({"train": {"trials": 2}}, "train.trials: that would cover one site's"),
        ({"data": {"attributes": ["age", "Site"]}}, "`site` is a group by itself"),
    ]:
        (lead / "params.yaml").write_text(original)
        configure(lead, **change)
        assert message in vitrail(lead, "step", "define").json["error"]
    fewer = config.policy | {"sites": {"north": keys["north"], "renamed": keys["south"]}}
    assert list(looser(fewer, config.policy)) == ["federation.sites.east was removed or replaced"]
