"""One round, by Flower's workflows: the weights go out, and the sites' updates are aggregated."""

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


class _Strategy(FedAvg):
    def __init__(self, grid: Grid, shape: tuple[int, ...], terms: Json) -> None:
        super().__init__(on_fit_config_fn=lambda _: terms)
        self.grid, self.shape = grid, shape
        self.update: Vector | None = None
        self.steps: dict[str, int] = {}

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        federation, updates = self.grid.federation, []
        for proxy, result in results:
            name, own = self.grid.names[proxy.node_id], parameters_to_ndarrays(result.parameters)
            if [part.shape for part in own] == [self.shape] and np.isfinite(own[0]).all():
                updates.append((own, self.grid.described[name]["cases"]["train"]))
                self.steps[name] = int(result.metrics["steps"])
        if len(updates) >= federation.quorum:
            rule = aggregate_median if federation.aggregate == "median" else aggregate
            self.update = rule(updates)[0].astype(np.float32)
        return None, {}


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
