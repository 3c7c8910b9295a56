"""Self-supervised objectives, which adapt an encoder to the project's images without labels."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, normalize

from vitrail.errors import InputError
from vitrail.models.network import Network
from vitrail.networks.backbone import width_of
from vitrail.training.feed import Batch
from vitrail.training.objective import OnViews
from vitrail.training.plan import Plan
from vitrail.training.team import Team

_CROP = 0.45
_EMBEDDING = 128


def _projector(network: Network) -> nn.Module:
    width = width_of(network.encoder)
    # Features of one modality are much alike. Without the batch's mean, they cannot collapse.
    first, last = (
        nn.BatchNorm1d(n, affine=False, track_running_stats=False) for n in (512, _EMBEDDING)
    )
    return nn.Sequential(nn.Linear(width, 512), first, nn.GELU(), nn.Linear(512, _EMBEDDING), last)


class SimCLR(OnViews):
    """Two views of an image must find each other in the batch (Chen et al., 2020)."""

    views = 2

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__(network, plan)
        self.projector = _projector(network)

    def forward(self, batch: Batch, done: float) -> Tensor:
        features = [
            self.network.encode(self.view(batch, self.plan.token_drop, n, _CROP)) for n in (0, 1)
        ]
        points = normalize(self.projector(torch.cat(features)).float(), dim=1)
        own = torch.eye(len(points), dtype=torch.bool, device=points.device)
        logits = (points @ points.T).float().masked_fill(own, -torch.inf) / 0.2
        partner = torch.arange(len(points), device=points.device).roll(len(batch.frames))
        return cross_entropy(logits, partner)


class DINO(OnViews):
    """A student matches its own moving average across two views (Caron et al., 2021)."""

    views = 2
    centre: Tensor
    seen: Tensor  # the sum of the teacher's logits in this step, and their number

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__(network, plan)
        self.projector = _projector(network)
        self.prototypes = nn.Linear(_EMBEDDING, 512, bias=False)
        self.teacher = deepcopy(self._student()).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(512))
        self.register_buffer("seen", torch.zeros(513), persistent=False)

    def _student(self) -> nn.ModuleList:
        return nn.ModuleList([self.network.encoder, self.projector, self.prototypes])

    def _logits(self, parts: nn.ModuleList, frames: Tensor) -> Tensor:
        encoder, projector, prototypes = parts
        points = normalize(projector(encoder(self.network.normalise(frames))).float(), dim=1)
        return (points @ normalize(prototypes.weight, dim=1).T).float()  # type: ignore[arg-type]

    def forward(self, batch: Batch, done: float) -> Tensor:
        student, teacher = [], []
        self.teacher.eval()
        for n in (0, 1):
            frames = self.view(batch, self.plan.token_drop, n, _CROP)
            student.append(self._logits(self._student(), frames))
            with torch.no_grad():
                teacher.append(self._logits(self.teacher, frames))
        taught = torch.cat(teacher[::-1])
        self.seen.add_(nn.functional.pad(taught, (0, 1), value=1).sum(dim=0))
        # Centring keeps one prototype from taking all, and sharpening keeps all from being equal.
        return cross_entropy(torch.cat(student) / 0.1, ((taught - self.centre) / 0.04).softmax(1))

    @torch.no_grad()
    def stepped(self, done: float, team: Team) -> None:
        seen = team.add_up(self.seen)
        self.centre.lerp_(seen[:-1] / seen[-1], 0.1)
        self.seen.zero_()
        for old, new in zip(
            *(m.state_dict().values() for m in (self.teacher, self._student())), strict=True
        ):
            if old.is_floating_point():
                old.lerp_(new, 0.02 * (1 - done))


class MAE(OnViews):
    """Three patches in four are hidden, and a small decoder redraws them (He et al., 2022)."""

    def __init__(self, network: Network, plan: Plan) -> None:
        super().__init__(network, plan)
        if not self.patches:
            raise InputError(
                "params.yaml: train.pretrain: `mae` needs a plain Vision Transformer. Use `dino` "
                "or `simclr` with this model."
            )
        for name in ("fc_norm", "attn_pool"):  # unused here, and DDP would wait for their gradients
            (getattr(network.encoder, name, None) or nn.Identity()).requires_grad_(False)
        self.side = plan.image_size // round(self.patches**0.5)
        self.enter = nn.Linear(width_of(network.encoder), _EMBEDDING)
        self.places = nn.Parameter(0.02 * torch.randn(self.patches, _EMBEDDING))
        layer = nn.TransformerEncoderLayer(
            _EMBEDDING, 4, 4 * _EMBEDDING, 0, "gelu", batch_first=True, norm_first=True
        )
        self.decoder = nn.Sequential(
            layer,
            deepcopy(layer),
            nn.LayerNorm(_EMBEDDING),
            nn.Linear(_EMBEDDING, 3 * self.side**2),
        )

    def forward(self, batch: Batch, done: float) -> Tensor:
        encoder = self.network.encoder
        pixels = self.network.normalise(self.view(batch, 0.75, crop=_CROP))
        tokens = self.enter(encoder.forward_features(pixels)).float()
        kept, prefix = encoder.patch_drop.kept, encoder.num_prefix_tokens
        grid = tokens.new_zeros(len(pixels), self.patches, _EMBEDDING)
        grid = grid.scatter(1, kept[..., None].expand(-1, -1, _EMBEDDING), tokens[:, prefix:])
        drawn = self.decoder(torch.cat([tokens[:, :prefix], grid + self.places], dim=1))
        wanted = nn.functional.unfold(pixels, self.side, stride=self.side).mT
        wanted = layer_norm(wanted, wanted.shape[-1:], eps=1e-3)  # detail, not brightness
        errors = (drawn[:, prefix:].float() - wanted).square().mean(dim=2)
        hidden = torch.ones_like(errors).scatter(1, kept, 0)
        loss: Tensor = (errors * hidden).sum() / hidden.sum()
        return loss


PRETRAINING: dict[str, type[OnViews]] = {"mae": MAE, "dino": DINO, "simclr": SimCLR}
