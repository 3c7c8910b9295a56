"""What the sessions that learn from reports share."""

import re
from dataclasses import replace

from vitrail.errors import InputError
from vitrail.files import Json
from vitrail.kinds.extracted import Extracted
from vitrail.networks.backbone import VOLUME_VIT
from vitrail.training.plan import Plan
from vitrail.training.pooled_session import PooledSession

_SIDED_SHARE = 0.02  # of the reports


class TextSession(PooledSession):
    kind: Extracted

    def _plan(self, share: float) -> tuple[Plan, Json]:
        if self.recipe.model == VOLUME_VIT:
            raise InputError(
                f"params.yaml: train.model: {VOLUME_VIT} takes no text. Choose a timm model."
            )
        texts = self.table.text[self.table.side == "train"]
        if (
            self.recipe.mirror is None
            and texts.str.contains(r"\b(?:left|right)\b", flags=re.IGNORECASE).mean() > _SIDED_SHARE
        ):
            self.recipe = replace(self.recipe, mirror=False)
        plan, situation = super()._plan(share)
        # A blend of two images has no report.
        return replace(plan, mixup=0, distillation=0, compile=False), situation

    def for_bundle(self, plan: Plan) -> Json:
        return super().for_bundle(plan) | {"plan": plan.model}
