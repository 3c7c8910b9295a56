"""What the kinds share whose models read a record, with or without images."""

from dataclasses import dataclass

from vitrail.errors import InputError
from vitrail.kinds.pooled import PooledKind
from vitrail.records.design import ENSEMBLE, MODELS, PRESETS
from vitrail.text import did_you_mean


@dataclass(frozen=True)
class FusedKind(PooledKind):
    design = "fused"
    needs_label = False  # `check_data` says where the truth must come from

    @classmethod
    def model_for(cls, stated: str, images: bool) -> str:
        name = stated.lower().replace("-", "_")
        if images and name in (ENSEMBLE, *PRESETS):
            raise InputError(
                f"params.yaml: train.model: `{stated}` would not see the images. Name an image "
                "encoder, or none, and put the event encoder's under train.options.preset."
            )
        if images:
            return super().model_for(stated, images)
        if (name := name or ENSEMBLE) not in MODELS:
            raise InputError(
                f"params.yaml: train.model: expected one of {', '.join(MODELS)} for data without "
                f"images, found `{stated}`.{did_you_mean(stated, MODELS) or ' Pick one.'}"
            )
        return name
