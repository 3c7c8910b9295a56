"""Text encoders, which turn a text into a vector: open_clip's own, or any of transformers'."""

import json
from collections.abc import Sequence
from contextlib import redirect_stdout
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

from vitrail.errors import needing
from vitrail.files import Json
from vitrail.language.words import BLANK, GAP, Lexicon, words_of

_MOST_TOKENS, _AT_ONCE = 256, 64


class TextEncoder(nn.Module):
    """`about` has its `width`, open_clip's `text_cfg` and, for a model of transformers, `config`.

    The tokenizer lies among the weights, so that it is hashed and kept with them.
    """

    tokenizer: Tensor

    def __init__(self, about: Json, tokenizer: bytes) -> None:
        super().__init__()
        with needing("text"):
            import open_clip
            import tokenizers

        self.about, self.width, settings = about, about["width"], about["text_cfg"]
        self.register_buffer("tokenizer", torch.tensor(list(tokenizer), dtype=torch.uint8))
        self.encoder: Any = _of_transformers(about) if "config" in about else _of_open_clip(about)
        length = settings.get("context_length", 77)
        self._splitter = tokenizers.Tokenizer.from_buffer(tokenizer) if tokenizer else None
        if self._splitter is None:
            self._own_splitter = open_clip.SimpleTokenizer(context_length=length)
        elif "config" in about:
            most = min(_MOST_TOKENS, about["config"].get("max_position_embeddings", 512) - 2)
            self._splitter.enable_truncation(min(most, settings.get("context_length", most)))
            self._splitter.enable_padding(pad_id=about["config"].get("pad_token_id") or 0)
        else:
            self._splitter.enable_truncation(length)
            self._splitter.enable_padding(length=length, pad_id=settings.get("pad_id", 0))
        self.requires_grad_(False).eval()

    @classmethod
    def restored(cls, about: Json, state: dict[str, Tensor]) -> "TextEncoder":
        own = cls(about, state["tokenizer"].numpy().tobytes())
        own.load_state_dict(state)
        return own

    @classmethod
    def untrained(cls, lexicon: Lexicon) -> "TextEncoder":
        with needing("text"):
            from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

        places = {word: place for place, word in enumerate(lexicon.words)}
        splitter = Tokenizer(models.WordLevel(places, unk_token=GAP))
        splitter.normalizer, splitter.pre_tokenizer = (
            normalizers.Lowercase(),
            pre_tokenizers.Whitespace(),
        )
        config = {"model_type": "bert", "vocab_size": len(places), "hidden_size": 64}
        config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
        about = {"width": 64, "text_cfg": {"hf_pooler_type": "mean_pooler"}, "config": config}
        return cls(about, splitter.to_str().encode())

    def unknown_in(self, texts: Sequence[str]) -> list[str]:
        """Words that it cannot tell apart. A pretrained one spells any word in pieces."""
        if self._splitter is None or self._splitter.token_to_id(GAP) != BLANK:
            return []
        return [
            w for text in texts for w in words_of(text) if self._splitter.token_to_id(w) is None
        ]

    def unlock(self, layers: int) -> None:
        """Only the last `layers` learn, or all if that is negative."""
        self.requires_grad_(layers != 0)
        if layers > 0:
            with redirect_stdout(None):
                self.encoder.lock(unlocked_layers=layers)

    def forward(self, texts: Sequence[str]) -> Tensor:
        if self._splitter is None:
            tokens = self._own_splitter(list(texts))
        else:
            tokens = torch.tensor([own.ids for own in self._splitter.encode_batch(list(texts))])
        features: Tensor = self.encoder(tokens.to(self.tokenizer.device))
        return features.float()

    @torch.no_grad()
    def embedded(self, texts: Sequence[str]) -> Tensor:
        """In full precision. Texts of like length go together, since padding costs as much."""
        order, device = (
            sorted(range(len(texts)), key=lambda n: len(texts[n])),
            self.tokenizer.device,
        )
        features, training = torch.empty(len(texts), self.width, device=device), self.training
        self.eval()
        with torch.autocast(device.type, enabled=False):
            for start in range(0, len(texts), _AT_ONCE):
                own = order[start : start + _AT_ONCE]
                features[own] = self([texts[n] for n in own])
        self.train(training)
        return features


def _of_transformers(about: Json) -> nn.Module:
    with needing("text"):
        from open_clip.hf_model import HFTextEncoder
        from transformers import AutoConfig

    settings, config = (
        about["text_cfg"],
        AutoConfig.for_model(**json.loads(json.dumps(about["config"]))),
    )
    pooler, projection = settings.get("hf_pooler_type"), settings.get("hf_proj_type")
    encoder: nn.Module = HFTextEncoder("", about["width"], config, pooler, projection, False)
    return encoder


def _of_open_clip(about: Json) -> nn.Module:
    from open_clip.transformer import QuickGELU, TextTransformer

    known = signature(TextTransformer).parameters
    settings = {key: value for key, value in about["text_cfg"].items() if key in known}
    activation = QuickGELU if about["quick_gelu"] else nn.GELU
    encoder: nn.Module = TextTransformer(
        **settings, output_dim=about["width"], act_layer=activation
    )
    return encoder
