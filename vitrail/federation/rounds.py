"""One round, by Flower's workflows: the weights go out, and the sites' updates are aggregated."""

import logging
from typing import Any, cast

import numpy as np
from flwr.app import ConfigRecord, Context, RecordDict
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common.recorddict_compat import parameters_to_arrayrecord
from flwr.server import LegacyContext
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.strategy.aggregate import aggregate, aggregate_median
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key
from flwr.server.workflow.default_workflows import default_fit_workflow

from vitrail.federation.grid import Grid, SiteLost
from vitrail.federation.learner import Vector
from vitrail.federation.masking import unmasking
from vitrail.files import Json
from vitrail.text import quoted

log = logging.getLogger(__name__)

_FARTHEST = 3  # times the median distance


class _Strategy(FedAvg):
    def __init__(self, grid: Grid, shape: tuple[int, ...], terms: Json) -> None:
        super().__init__(on_fit_config_fn=lambda _: terms)
        self.grid, self.shape = grid, shape
        self.update: Vector | None = None
        self.steps: dict[str, int] = {}

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        sent = {
            self.grid.names[proxy.node_id]: (parameters_to_ndarrays(own.parameters), own.metrics)
            for proxy, own in results
        }
        updates = {name: own for name, (own, _) in sent.items() if self._is_sound(own)}
        if len(updates) >= self.grid.federation.quorum:
            if self.grid.federation.aggregate == "robust":
                updates = _near_the_median(updates)
            sizes = (self.grid.described[name]["cases"]["train"] for name in updates)
            (mean,) = aggregate([*zip(updates.values(), sizes, strict=True)])
            self.update = mean.astype(np.float32)
            self.steps = {name: int(sent[name][1]["steps"]) for name in updates}
        if left_out := [name for name in sent if self.update is not None and name not in updates]:
            log.warning("  Left out as faulty: the update of %s.", quoted(left_out))
        return None, {}

    def _is_sound(self, update: list[Any]) -> bool:
        return [own.shape for own in update] == [self.shape] and np.isfinite(update[0]).all().item()


def _near_the_median(updates: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """While most sites are sound, so are the median and the usual distance from it.

    The median itself would not do: of three updates, a hostile one picks the worse of the others
    for every weight.
    """
    centre = aggregate_median([(own, 1) for own in updates.values()])[0].astype(float)
    distances = {name: np.linalg.norm(own[0] - centre) for name, own in updates.items()}
    limit = _FARTHEST * np.sort([*distances.values()])[len(distances) // 2]
    return {name: own for name, own in updates.items() if distances[name] <= limit}


def one_round(
    grid: Grid, sites: list[str], weights: Vector, terms: Json
) -> tuple[Vector, dict[str, int]]:
    """The new weights, and the steps that each site added to them."""
    state = RecordDict(
        {
            MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}),
            MAIN_PARAMS_RECORD: parameters_to_arrayrecord(ndarrays_to_parameters([weights]), False),
        }
    )
    strategy = _Strategy(grid, weights.shape, terms)
    context = LegacyContext(Context(0, 0, {}, state, {}), strategy=strategy)
    for name in sites:
        context.client_manager.register(GridClientProxy(grid.nodes[name], cast(Any, grid), 0))
    workflow: Any = default_fit_workflow
    if grid.federation.aggregate == "secure":
        workflow = unmasking(len(sites), max(grid.described[n]["cases"]["train"] for n in sites))
    grid.bears_losses = False
    workflow(grid, context)
    if strategy.update is None:
        raise SiteLost
    return weights + strategy.update, strategy.steps
