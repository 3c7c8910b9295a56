"""The SHA-256 of the published weights that the defaults and presets start from."""

from pathlib import Path

from vitrail.errors import CheckFailed
from vitrail.files import sha256_file

WEIGHTS = "model.safetensors"  # the file in each repository
PINS = {
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k": (
        "fecf81b492bd13ee7a5297cb74d1d417aac8bf7e1b7d96aed89c4691984587ed"
    ),
    "timm/resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "timm/resnet50.a1_in1k": "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    "timm/swin_tiny_patch4_window7_224.ms_in1k": (
        "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1"
    ),
    "facebook/detr-resnet-50": "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    "sentence-transformers/all-MiniLM-L6-v2": (
        "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db"
    ),
}


def require_digest(path: Path, wanted: str | None, advice: str) -> Path:
    if wanted and (found := sha256_file(path)) != wanted:
        raise CheckFailed(
            f"{path}: expected SHA-256 {wanted}, found {found}. Fetch the files again or, "
            f"if you trust these, {advice}."
        )
    return path
