"""A cascade, with how measurements are simulated for it and how its images are judged."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn.functional import avg_pool2d

from vitrail.files import Json
from vitrail.imaging.drawing import Panel, panel
from vitrail.imaging.grid import Grid
from vitrail.imaging.image import Image
from vitrail.imaging.products import Picture, Product
from vitrail.kinds.dense_model import Case, DenseModel, Example, Outcome, Survey
from vitrail.kinds.reconstruction import PAIRED, Reconstruction, planning, quality
from vitrail.kinds.reconstruction.cascade import Cascade, Critic, Estimate
from vitrail.kinds.tensors import planes_of
from vitrail.networks import operators
from vitrail.networks.device import computing
from vitrail.networks.hybrid import resized
from vitrail.networks.operators import Measured

_PIXELS_A_PASS = 2**18
_ADAPTING_STEPS = 60


class Reconstructor(DenseModel):
    """A *source* is what is measured: an image, or each coil's complex one."""

    kind: Reconstruction
    takes_any_rank = True

    def __init__(self, kind: Reconstruction, plan: Json, weights: Path | None) -> None:
        super().__init__(kind, plan, weights)
        self.settings, self.operator = kind.measurement, plan["operator"]
        self.cascade = Cascade(plan, self.rounded)
        self.critic = Critic(plan["channels"]) if plan["adversarial"] else None

    @classmethod
    def make_plan(cls, kind: Reconstruction, survey: Survey) -> Json:
        return planning.make_plan(kind, survey)

    def refusal(self, image: Image) -> str | None:
        if image.is_undersampled and not (self.operator == "kspace" and self.plan["phase"]):
            return "is undersampled k-space, and this model has learnt from images alone"
        rays = (self.settings.get("views") or 0) * max(image.pixels.shape[-3:-1]) ** 2
        if rays * (1 + self.plan["sinogram"]) > planning.MOST_RAYS:
            return "is too large for so many views. Lower data.max_side"
        return None

    @property
    def scale(self) -> Any:
        return self.plan["window"]

    def _pair(self, case: Case) -> tuple[Tensor, Tensor]:
        """The source, and the reference if the case has one."""
        image, window, channels = case.images[0], self.plan["window"], self.plan["channels"]
        if self.operator == "kspace" and self.plan["phase"] and image.kspace is not None:
            coils = operators.from_kspace(torch.tensor(image.kspace))
            return coils, operators.combined(coils)
        source = planes_of(image, window, channels)
        if self.operator == "downsample" and case.target:
            rows, columns = (side - side % self.settings["factor"] for side in source.shape[2:])
            source = source[..., :rows, :columns]
        return source, planes_of(case.images[1], window, channels) if case.images[1:] else source

    def _simulate(self, source: Tensor, random: Generator | None) -> Measured:
        settings = self.settings
        noisy = partial(operators.noisy, deviation=settings.get("noise") or 0, random=random)
        if self.operator == "kspace":
            terms = settings["acceleration"], settings["centre"], settings["factor"]
            mask = operators.line_mask(source.shape[2:], *terms, random).to(source.device)
            return operators.Undersampled(noisy(operators.to_kspace(source)), mask)
        if self.operator == "radon":
            return operators.Projected(source, settings["views"], settings["photons"], random)
        if self.operator == "downsample":
            return operators.Downsampled(
                noisy(avg_pool2d(source, settings["factor"])), settings["factor"]
            )
        return Measured(noisy(source))

    def example(self, case: Case) -> dict[str, NDArray[Any]]:
        source, reference = self._pair(case)
        if source.is_complex():
            return {"source": source.numpy()}
        return {"source": source.half().numpy()} | (
            {"reference": reference.half().numpy()} if case.images[1:] else {}
        )

    def _sample(self, example: Example) -> list[Tensor]:
        """Some slices of a source and its reference, cropped as far as the operator allows."""
        count, _, rows, columns = example["source"].shape
        step = self.settings.get("factor") or 1
        side = max(step, self.plan["size"] // step * step)
        height = rows if self.operator == "radon" else min(rows, side)
        width = columns if self.operator in ("radon", "kspace") else min(columns, side)
        depth = min(count, max(1, self.plan["pixels"] // (height * width)))
        top, left = (int(torch.randint(n + 1, ())) for n in (rows - height, columns - width))
        slices = torch.randperm(count)[:depth]
        flips = [
            n
            for n, key in ((3, "mirror"), (2, "turn_over"))
            if self.plan[key] and torch.rand(()) < 0.5
        ]
        parts = [
            own[slices, :, top : top + height, left : left + width].to(self.device).flip(flips)
            for own in example.values()
        ]
        if parts[0].is_complex():
            return [parts[0], operators.combined(parts[0])]
        return [parts[0].float(), parts[-1].float()]

    def _estimate(self, measured: Measured) -> Estimate:
        """MRI has no units, so it is scaled by what was measured."""
        scale: Any = 1
        if isinstance(measured, operators.Undersampled):
            scale = 3 * measured.first.square().mean().sqrt() + 1e-6
            measured = operators.Undersampled(measured.kspace / scale, measured.mask)
        made = self._adapted(measured) if self.plan["prior"] else self.cascade(measured)
        return made._replace(image=made.image * scale, first_stage=made.first_stage * scale)

    def _slice_losses(self, source: Tensor, reference: Tensor) -> Tensor:
        if self.plan["prior"]:
            made = self.cascade.imagined(self.cascade.noise(len(source)), source.shape[2:]).output[
                :, : reference.shape[1]
            ]
            losses = torch.zeros_like(made[:, 0, 0, 0])
        else:
            made, first_stage, _ = self._estimate(self._simulate(source, None))
            errors = (made - reference).abs()
            if self.plan["twin"]:  # the first network is to reconstruct, and the second to sharpen
                errors = (
                    errors + resized(avg_pool2d(first_stage - reference, 2), made.shape[2:]).abs()
                )
            losses = errors.mean(dim=(1, 2, 3))
            for axis in (2, 3) if self.plan["edges"] else ():
                losses = losses + (made - reference).diff(dim=axis).abs().mean(dim=(1, 2, 3)) / 2
        if self.critic:
            fooling, telling = self.critic.losses(made, reference)
            losses = losses + self.plan["adversarial"] * (fooling + telling)
        return losses

    def losses(self, examples: Sequence[Example], strength: float) -> Tensor:
        samples = [self._sample(own) for own in examples]
        # Single images of one size go through together.
        if all(own[0].shape == (1, *samples[0][0].shape[1:]) for own in samples):
            return 10 * self._slice_losses(*map(torch.cat, zip(*samples, strict=True)))
        return 10 * torch.stack([self._slice_losses(*own).mean() for own in samples])

    def _adapted(self, measured: Measured) -> Estimate:
        """As SLATER does: the generator's noise and weights are fitted to this scan."""
        device, precision = self.device, self.precision
        generator = deepcopy(
            self.cascade, {id(self.cascade.rounded): lambda: computing(device, precision)}
        ).requires_grad_()
        noise = generator.noise(len(measured.first), Generator().manual_seed(0)).requires_grad_()
        descent = torch.optim.Adam([noise, *generator.parameters()], 2e-3)
        for _ in range(_ADAPTING_STEPS):
            with torch.enable_grad():
                maps = generator.imagined(noise, measured.first.shape[2:])
                lacking = measured.agree(maps.output) - maps.output + measured.mismatch(maps.output)
                descent.zero_grad()
                lacking.abs().mean().backward()
            descent.step()
        image = measured.finish(measured.agree(maps.output.detach()))
        return Estimate(image, image, maps.embedding.detach().mean(dim=0))

    def _measured(self, case: Case, source: Tensor) -> tuple[Measured, bool]:
        """And whether it is simulated. A case always gets the same draws."""
        image, source = case.images[0], source.to(self.device)
        if image.is_undersampled:
            assert image.kspace is not None
            sampled = torch.from_numpy(image.kspace.any(axis=(0, 1, 2))).to(self.device)
            return operators.Undersampled(
                operators.to_kspace(source), sampled.expand(source.shape[2:])
            ), False
        if not case.target and self.operator == "downsample":
            return operators.Downsampled(source, self.settings["factor"]), False
        if self.operator == PAIRED or (not case.target and self.operator == "noise"):
            return Measured(source), False
        return self._simulate(source, _draws(image)), True

    def infer(self, case: Case) -> Outcome:
        source, reference = self._pair(case)
        passes = []
        for part in source.split(max(1, _PIXELS_A_PASS // source[0].numel())):
            measured, simulated = self._measured(case, part)
            made = self._estimate(measured)
            passes.append((measured.first.cpu(), made.image.cpu(), made.embedding[None]))
        first, image, embeddings = map(torch.cat, zip(*passes, strict=True))
        if not source.is_complex():
            first, image = first.clamp(0, 1), image.clamp(0, 1)
        row = {
            "prediction": "reconstructed",
            "brightness": first.mean().item(),
            "contrast": first.std().item(),
            "correction": (image - first).square().mean().sqrt().item(),
            "simulated": simulated,
            "shrunk": not source.is_complex()
            and Grid.of(case.images[0]).shape != case.images[0].pixels.shape[:-1],
        }
        shown = {"input": first, "reconstruction": image}
        if case.target and not case.brief:
            before, after = ((own - reference).square().mean().item() for own in (first, image))
            row |= {
                "psnr": quality.psnr(after),
                "psnr_gain": quality.psnr(after) - quality.psnr(before),
                "ssim": quality.ssim(image, reference).mean().item(),
                "nmse": after / max(reference.square().mean().item(), 1e-10),
                "lesion_survival": self._lesion_survival(case, source) if case.thorough else np.nan,
            }
            shown["reference"] = reference
        return Outcome(
            row,
            embeddings.mean(dim=0),
            lambda: [self._product(case, image)],
            lambda: _panels(shown),
        )

    def _lesion_survival(self, case: Case, source: Tensor) -> float:
        """The share of four discs that keep their contrast. Each is planted before measuring."""
        some, random = source[len(source) // 2][None].to(self.device), _draws(case.images[0])
        plain = operators.combined(some) if some.is_complex() else some
        without, survived = self._estimate(self._measured(case, some)[0]).image[0], []
        contrast = quality.CONTRAST
        if case.images[0].units == "hounsfield":
            contrast = min(contrast, quality.CT_CONTRAST / np.ptp(self.plan["window"]).item())
        for _ in range(4):
            disc, planted = quality.lesion(plain[0], contrast, random), some.clone()
            planted += disc * (some / plain if some.is_complex() else 1)
            change = self._estimate(self._measured(case, planted)[0]).image[0] - without
            kept = ((change * disc).mean(dim=0).sum() / disc.square().sum()).item()
            # In another contrast, what is bright may be dark.
            survived.append((abs(kept) if self.operator == PAIRED else kept) >= quality.SURVIVES)
        return float(np.mean(survived))

    def _product(self, case: Case, planes: Tensor) -> Product:
        source, values = case.images[0], planes.movedim(1, -1).numpy()
        values = values if source.is_volume else values[0]
        units, (low, high) = self.settings.get("units") or source.units, self.plan["window"]
        values = low + values * (high - low) if units == "hounsfield" else values
        grid, paired = Grid.of(source).resized(values.shape[:-1]), self.operator == PAIRED
        return Product(Picture(values, grid, units, None if paired else 0, synthesised=True))


def _draws(image: Image) -> Generator:
    return Generator().manual_seed(int(image.digest()[:8], 16))


def _panels(shown: dict[str, Tensor]) -> dict[str, Panel]:
    return {name: panel(own[len(own) // 2].movedim(0, -1).numpy()) for name, own in shown.items()}
