"""The predictor of a model that drafts reports."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import Tensor, nn

from vitrail.kinds.report import Report
from vitrail.models.pooled_predictor import PooledPredictor
from vitrail.models.writing.network import WritingNetwork
from vitrail.networks.device import without_tf32


class WritingPredictor(PooledPredictor):
    kind: Report
    network: WritingNetwork

    def _loaded(self, encoder: nn.Module, state: dict[str, Tensor]) -> WritingNetwork:
        network = WritingNetwork(encoder, self.kind, self.preprocessing, self.plan)
        network.load_state_dict(state)
        return network

    def _results(self, cases: Sequence[Any], features: Tensor, counts: list[int]) -> pd.DataFrame:
        results = super()._results(cases, features, counts)
        with without_tf32(self.device):
            return self.kind.drafted(results, self.network.drafts(features, counts))
