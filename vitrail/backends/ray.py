"""Work on a Ray cluster. Its nodes need the same vitrail, and the paths that the work names."""

import logging
import math
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from vitrail.errors import InputError, Unavailable, VitrailError, needing

Item = TypeVar("Item")
Result = TypeVar("Result")

_PASSED_ON = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "HF_HUB_OFFLINE")  # and no secret


@dataclass(frozen=True)
class Cluster:
    _ray: Any
    _lost: set[str] = field(default_factory=set)

    def _nodes(self) -> list[Any]:
        alive = (
            own for own in self._ray.nodes() if own["Alive"] and own["NodeID"] not in self._lost
        )
        return [node for node in alive if node["Resources"].get("CPU")]

    def count(self, resource: str) -> int:
        return int(sum(node["Resources"].get(resource, 0) for node in self._nodes()))

    def _on(self, node: Any) -> dict[str, Any]:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}

    def require(self, check: Callable[[], str]) -> None:
        """`check` runs on every node, and says what is wrong there."""
        from ray.exceptions import NodeDiedError, TaskUnschedulableError, WorkerCrashedError

        nodes, task = self._nodes(), self._ray.remote(num_cpus=0)(lambda: check())
        answers = [task.options(**self._on(node)).remote() for node in nodes]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                if fault := self._ray.get(answer):
                    raise InputError(f"The Ray node at {node['NodeManagerAddress']} {fault}.")
            except (TaskUnschedulableError, NodeDiedError, WorkerCrashedError):
                self._lost.add(node["NodeID"])  # Ray lists a dead node for a while

    def map(
        self,
        work: Callable[[Sequence[Item]], Result],
        items: Sequence[Item],
        most: int,
        gpu: bool = False,
    ) -> Iterator[Result]:
        """On parts of up to `most` items, in order. A lost node's parts are done elsewhere."""
        slots = max(1, self.count("GPU" if gpu else "CPU"))
        size, shared = min(most, max(1, math.ceil(len(items) / (4 * slots)))), self._ray.put(work)
        options = {"num_gpus": int(gpu), "max_retries": 5, "scheduling_strategy": "SPREAD"}
        task, pending = self._ray.remote(**options)(_apply), deque[Any]()
        for start in range(0, len(items), size):
            pending.append(task.remote(shared, items[start : start + size]))
            if len(pending) > 2 * slots:
                yield self._ray.get(pending.popleft())
        while pending:
            yield self._ray.get(pending.popleft())

    def together(self, work: Callable[[], object], meanwhile: Callable[[], None]) -> None:
        """One process for each GPU or, with none, for each node, set up as torchrun would."""
        gpus = self.count("GPU") > 0
        places = [
            (node, count, local)
            for node in self._nodes()
            for count in [int(node["Resources"].get("GPU", 0)) if gpus else 1]
            for local in range(count)
        ]
        member = self._ray.remote(_Member)
        team = [
            member.options(
                num_cpus=int(node["Resources"]["CPU"] // count),
                num_gpus=int(gpus),
                **self._on(node),
            ).remote()
            for node, count, _ in places
        ]
        try:
            leader = {
                "MASTER_ADDR": places[0][0]["NodeManagerAddress"],
                "MASTER_PORT": self._ray.get(team[0].free_port.remote()),
            }
            # Ray shows each process one GPU, so its local rank is 0.
            running = [
                own.run.remote(
                    work,
                    leader
                    | {"RANK": rank, "WORLD_SIZE": len(team), "LOCAL_WORLD_SIZE": places[rank][1]},
                )
                for rank, own in enumerate(team)
            ]
            while running:
                done, running = self._ray.wait(running, timeout=0.5)
                meanwhile()
                try:
                    self._ray.get(done)
                except Exception:
                    self._ray.wait(running, timeout=5)
                    # The others fail too when one is lost, and may be the first to say so.
                    self._ray.get([own.free_port.remote() for own in team], timeout=60)
                    raise
        finally:
            for own in team:
                self._ray.kill(own)


def _apply(work: Callable[[Any], Any], part: Any) -> Any:
    return work(part)


class _Member:
    def free_port(self) -> int:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])

    def run(self, work: Callable[[], object], environment: dict[str, object]) -> None:
        os.environ.update({name: str(value) for name, value in environment.items()})
        work()


@contextmanager
def cluster(address: str) -> Iterator[Cluster]:
    with needing("ray"):
        import ray
    from ray.exceptions import RayError, RayTaskError

    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), 10).close()  # Ray itself tries for minutes
        passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        ray.init(
            address,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": passed} if passed else None,
        )
    except (OSError, ValueError) as error:
        raise Unavailable(
            f"params.yaml: cluster.ray: cannot join Ray at {address} ({type(error).__name__}). "
            "This machine must be one of its nodes: see `ray status`."
        ) from None
    try:
        yield Cluster(ray)
    except RayTaskError as error:
        raise error.cause if isinstance(error.cause, VitrailError) else error from None
    except RayError as error:
        raise Unavailable(
            f"A Ray node or process was lost ({type(error).__name__}). Run again: finished steps "
            "are kept, and training goes on from its last checkpoint."
        ) from None
    finally:
        ray.shutdown()
