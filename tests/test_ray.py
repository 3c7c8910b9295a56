"""A Ray cluster of two nodes, on loopback."""

import threading
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from helpers import configure, eventually, tree_digest, vitrail

from vitrail.files import read_record


@pytest.fixture(scope="module")
def nodes(first_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on loopback
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        from ray.cluster_utils import Cluster

        size = {"num_cpus": 1, "object_store_memory": 200 << 20}
        cluster = Cluster(True, head_node_args=size | {"include_dashboard": False})
        cluster.size = size
        cluster.add_node(**size)
        yield cluster
        cluster.shutdown()


def test_ray_gives_the_same_store_and_predictions(released, nodes, tmp_path):
    def predict(name):
        vitrail(released, "predict", "export/images", "--out", tmp_path / name)
        return pd.read_csv(tmp_path / name)

    local, here = tree_digest(store := released / "artifacts/ingest"), predict("here.csv")
    for path in local:
        path.unlink()
    configure(released, cluster={"ray": nodes.address})
    assert vitrail(released, "validate").code == 0
    assert tree_digest(store) == local
    pd.testing.assert_frame_equal(predict("there.csv"), here, atol=1e-6)
    assert "2 cores" in vitrail(released, "doctor", as_json=False).text


def test_nodes_tune_and_train_together_and_a_lost_one_is_named(released, nodes):
    configure(released, cluster={"ray": nodes.address}, train={"trials": 2})
    (released / "pipelines.yaml").write_text("pipelines: {roadmap: {flow: roadmap, retries: 0}}")

    def lose_a_node():
        eventually(lambda: list(released.glob("artifacts/checkpoints/train/*/journal/plan.*")))
        node = next(iter(nodes.worker_nodes))
        (raylet,) = node.all_processes["raylet"]
        # Left alone, its workers would outlive it by long enough to finish so short a training.
        for worker in psutil.Process(raylet.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        nodes.remove_node(node, allow_graceful=False)

    (thread := threading.Thread(target=lose_a_node)).start()
    result = vitrail(released, "run")
    thread.join()
    assert (result.code, result.with_status("failed"), result.json["champion"]) == (
        1,
        ["train"],
        1,
    ), result.text
    assert "A Ray node or process was lost" in result.json["error"], result.text

    nodes.add_node(**nodes.size)
    result = vitrail(released, "run")
    assert (result.with_status("ran"), result.json["champion"]) == (
        ["scan", "train", "evaluate", "gate"],
        2,
    ), result.text
    record = read_record(released / "artifacts/train/training.json", 1)
    assert (record["from"]["processes"], len(record["trials"])) == (2, 2)
    assert all(own["score"] > 0 for own in record["trials"])


def test_a_cluster_that_is_not_there_is_named(released):
    configure(released, cluster={"ray": "127.0.0.1:1"})
    (check,) = (own for own in vitrail(released, "doctor").json["checks"] if not own["ok"])
    assert "cannot join Ray" in check["message"]
