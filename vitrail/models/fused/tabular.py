"""The members that read a case as one row of numbers: boosted trees, and a linear model."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vitrail.kinds.pooled import PooledKind
from vitrail.models.fused.reading import Reader

_SKETCH = 32


class Trees(nn.Module):
    """LightGBM's model is plain text, and travels among the weights as its bytes."""

    text: Tensor
    start: Tensor

    def __init__(self, kind: PooledKind) -> None:
        super().__init__()
        self.register_buffer("text", torch.zeros(0, dtype=torch.uint8))
        self.register_buffer("start", torch.zeros(kind.output_count()))
        self.register_load_state_dict_pre_hook(_fit_to_text)  # type: ignore[no-untyped-call]

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text.cpu().numpy().tobytes().decode())

    def forward(self, table: NDArray[np.float32]) -> Tensor:
        start = self.start.cpu().expand(len(table), -1)
        if not len(self.text):
            return start
        threads = torch.get_num_threads() if len(table) > 100 else 1
        found = self._booster.predict(table, raw_score=True, num_threads=threads)
        return start + start.new_tensor(found).view_as(start)


def _fit_to_text(trees: Trees, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    trees.text = torch.empty_like(state[f"{prefix}text"])


class Linear(nn.Module):
    sketch: Tensor

    def __init__(self, kind: PooledKind, reader: Reader) -> None:
        super().__init__()
        self.counts, width = reader.summariser.counts, reader.width + len(reader.summariser.counts)
        self.head = kind.build_head(width)
        # Where there is no network, a random projection stands for its embedding.
        self.register_buffer("sketch", torch.randn(width, _SKETCH) / width**0.5)

    def inputs(self, table: NDArray[np.float32]) -> Tensor:
        """What is missing counts as the mean, and that it is missing counts too."""
        both = np.hstack([np.nan_to_num(table), ~np.isnan(table[:, self.counts])])
        return torch.from_numpy(both).to(self.sketch.device)

    def forward(self, table: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
        """Outputs and embeddings."""
        inputs = self.inputs(table)
        return self.head(inputs).cpu(), (inputs @ self.sketch).cpu()
