"""Where in a case's frames a model finds its answer, and whether that is true."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from timm.layers import Attention
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torch.utils.checkpoint import checkpoint

from vitrail.models import heat_map
from vitrail.models.pooled_predictor import PooledPredictor, features_of, outputs_of
from vitrail.models.preprocessing import Frames
from vitrail.networks.backbone import has_patch_tokens
from vitrail.networks.device import computing
from vitrail.stats.scored import Floats

GRADIENTS, ROLLOUT, RANDOM = "integrated gradients", "attention rollout", "random"
DELETED = (0, 0.05, 0.1, 0.2, 0.3, 0.5)  # shares of the image
_PATH_STEPS = 8
_FRAMES_A_PASS = 16


@dataclass(frozen=True)
class Explanation:
    about: str  # a class
    which: int
    planes: Frames  # the frames, or a cube's slices
    maps: dict[str, Floats]  # by method: (planes, cells, cells), higher where the evidence is

    @property
    def effort(self) -> int:
        return len(self.planes)


class Explainer:
    def __init__(self, predictor: PooledPredictor) -> None:
        self.network, self.kind = predictor.network.eval(), predictor.kind
        self.precision, self.device = predictor.bundle.precision, self.network.mean.device
        self.size = predictor.preprocessing.size
        self.cube = predictor.preprocessing.layout == "volume"
        self.cells = min(16, max(4, self.size // 16))

    def _planes(self, frames: Tensor) -> Tensor:
        return frames.transpose(0, 1) if self.cube else frames  # and back

    def explain(self, case: Sequence[Frames]) -> Explanation:
        frames = np.broadcast_arrays(*(frame for own in case for frame in own))  # grey and colour
        pixels = torch.from_numpy(np.stack(frames)).to(self.device).float()
        features, rollouts = zip(*map(self._attend, pixels.split(_FRAMES_A_PASS)), strict=True)
        which, about = self.kind.explained(
            outputs_of(self.network, torch.cat(features), [len(pixels)])[0]
        )
        maps = {GRADIENTS: self._planes(self._gradients(pixels, which)).sum(dim=1)}
        if rollouts[0] is not None:
            maps[ROLLOUT] = torch.cat(rollouts)
        maps |= self.network.maps(torch.cat(features), which)
        coarse = {
            k: adaptive_avg_pool2d(m, self.cells).double().cpu().numpy() for k, m in maps.items()
        }
        return Explanation(about, which, self._planes(pixels).byte().cpu().numpy(), coarse)

    def _outputs(self, cases: Tensor) -> Tensor:
        """Of (cases, frames, ...)."""
        owners = torch.arange(len(cases), device=self.device).repeat_interleave(cases.shape[1])
        parts = cases.flatten(0, 1).split(_FRAMES_A_PASS)
        # A long bag's activations would fill the memory, so they are computed again when needed.
        encode = (
            partial(checkpoint, self._encode, use_reentrant=False)
            if len(parts) > 1
            else self._encode
        )
        return self.network.decide(torch.cat([encode(part) for part in parts]), owners, len(cases))

    def _encode(self, frames: Tensor) -> Tensor:
        with computing(self.device, self.precision):
            return self.network.encode(frames)

    @torch.no_grad()
    def _attend(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The features and, of a plain ViT, the attention rollout (Abnar and Zuidema, 2020)."""
        encoder, flows = self.network.encoder, []
        layers = (
            [getattr(b, "attn", None) for b in encoder.blocks]
            if has_patch_tokens(encoder)
            else [None]
        )
        if any(type(layer) is not Attention for layer in layers):
            return self._encode(pixels), None
        own: list[Attention] = layers  # type: ignore[assignment]
        fused = [layer.fused_attn for layer in own]
        hooks = [
            layer.attn_drop.register_forward_hook(
                lambda _, __, heads: flows.append(heads.float().mean(1))
            )
            for layer in own
        ]
        try:
            for layer in own:
                layer.fused_attn = False  # type: ignore[misc]
            features = self._encode(pixels)
        finally:
            for layer, was, hook in zip(own, fused, hooks, strict=True):
                layer.fused_attn = was  # type: ignore[misc]
                hook.remove()
        prefix, source = encoder.num_prefix_tokens, torch.zeros_like(flows[0][:, :1])
        source[..., slice(0, 1) if encoder.global_pool == "token" else slice(prefix, None)] = 1
        with torch.autocast(self.device.type, enabled=False):
            for flow in reversed(flows):
                source = (source + source @ flow) / 2  # half goes round the attention
        return features, source[:, 0, prefix:].unflatten(1, encoder.patch_embed.grid_size)

    def _gradients(self, pixels: Tensor, which: int) -> Tensor:
        """Integrated gradients (Sundararajan et al., 2017) of the log odds, from flat frames."""
        flat, total = _flat(pixels), torch.zeros_like(pixels)
        along = (torch.arange(_PATH_STEPS, device=self.device) + 0.5) / _PATH_STEPS
        for some in along.split(max(1, _FRAMES_A_PASS // len(self._planes(pixels)))):
            with torch.enable_grad():
                path = (flat + some.view(-1, 1, 1, 1, 1) * (pixels - flat)).requires_grad_()
                evidence = self.kind.log_odds(self._outputs(path), which).sum()
                total += torch.autograd.grad(evidence, path)[0].sum(dim=0)
        return total * (pixels - flat) / _PATH_STEPS

    def deletion(self, explanation: Explanation, random: np.random.Generator) -> dict[str, Floats]:
        """By method, the class's probability as the cells that it ranks first are made flat."""
        maps = explanation.maps | {RANDOM: random.random(explanation.maps[GRADIENTS].shape)}
        planes = torch.from_numpy(explanation.planes)
        flat, count = _flat(planes.float()).round().byte(), len(self._planes(planes))

        def frames() -> Iterator[Any]:
            yield from self._planes(planes).numpy()
            for heat in maps.values():
                ranks = (-heat).argsort(None, "stable").argsort().reshape(heat.shape) / heat.size
                places = interpolate(torch.from_numpy(ranks).float()[:, None], self.size)
                for share in DELETED[1:]:
                    yield from self._planes(torch.where(places < share, flat, planes)).numpy()

        features = features_of(self.network, frames(), self.precision)
        outputs = outputs_of(self.network, features, [count] * (len(features) // count))
        whole, *rest = self.kind.log_odds(outputs.double(), explanation.which).sigmoid().tolist()
        return {
            k: np.r_[whole, own]
            for k, own in zip(maps, np.reshape(rest, (len(maps), -1)), strict=True)
        }

    def draw(self, explanation: Explanation, suffix: str) -> bytes:
        return heat_map.draw(explanation, suffix)


def _flat(frames: Tensor) -> Tensor:
    return frames.mean(dim=(2, 3), keepdim=True)
