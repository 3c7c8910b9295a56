"""The options of the one event encoder, and the named models that are presets of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from vitrail.text import first_broken


@dataclass(frozen=True, kw_only=True)
class Design:
    # A token stands for one event, for a visit's events, or for all events of one code.
    tokens: Literal["events", "visits", "codes"] = "events"
    length: int = 256  # tokens; the oldest are dropped
    width: int = 48
    depth: int = 2
    heads: int = 2
    dropout: float = 0.1
    readout: Literal["cls", "mean", "last"] = "cls"
    static: Literal["first", "head"] = "first"  # where what has no time enters
    networks: int = 1  # trained apart, and averaged
    # R1, diverse data
    types: bool = False  # an embedding of each code's vocabulary
    window: int = 0  # tokens that a local encoder sums up for the global one
    streams: int = 0  # vocabularies that each get an LSTM, before attention joins them
    signals: bool = True  # dense measurements enter through convolutions
    # R2, values
    values: Literal["none", "bins", "projection"] = "bins"
    sparsity: float = 0  # a group lasso on the projection, for each training case
    # R3, order and time
    order: bool = False  # of the visits
    segments: bool = False  # alternating from visit to visit
    within: bool = False  # the order within a visit
    marks: Literal["none", "end", "bounds"] = "none"  # tokens around each visit
    age: Literal["none", "embedding", "time2vec"] = "none"
    time: Literal["none", "position", "time2vec"] = "none"  # before the prediction time
    gaps: bool = False  # as tokens between visits
    time_attention: bool = False
    ode: bool = False  # of each visit's gap and length
    causal: bool = False
    convolution: bool = False  # beside attention
    recurrent: bool = False  # a GRU in place of attention
    # R4, pretraining
    masked: float = 0  # the share of events
    replaced: float = 0.1  # of those, by a random code
    masked_vocabularies: tuple[str, ...] = ()  # by default all
    long_stay: bool = False  # it also tells whether a stay took over 7 days
    visit_type: bool = False  # it also tells each admission's type
    byol: bool = False
    # R5, explanation
    ancestors: bool = False  # a code attends to those above it
    labelled_share: float = 1  # of the patients with the outcome; the rest pass for negative

    @property
    def pretrains(self) -> bool:
        return bool(self.masked or self.byol)

    def fault(self) -> str:
        """Why these options do not go together, if they do not."""
        rules = {
            "a `width` that is an even multiple of `heads`": self.width % max(1, 2 * self.heads),
            "`length`, `width`, `depth`, `heads` and `networks` from 1 to 20,000": not all(
                0 < own <= 20_000
                for own in (self.length, self.width, self.depth, self.heads, self.networks)
            ),
            "`dropout`, `masked` and `replaced` from 0 to 0.9": not all(
                0 <= own <= 0.9 for own in (self.dropout, self.masked, self.replaced)
            ),
            "a `labelled_share` above 0, up to 1": not 0 < self.labelled_share <= 1,
            "no negative number": min(self.window, self.streams, self.sparsity) < 0,
            "`tokens: visits` with `streams`": self.streams and self.tokens != "visits",
            "`tokens: events` with `marks`, `gaps` or `window`": self.tokens != "events"
            and (self.marks != "none" or self.gaps or self.window),
            "no `window` with `recurrent`": self.window and self.recurrent,
        }
        return first_broken(rules)


DEFAULT = "transformer"
_BEHRT = Design(order=True, segments=True, marks="end", age="embedding", masked=0.15)
_VISITS = Design(tokens="visits", length=128, values="projection")
PRESETS = {
    DEFAULT: Design(
        tokens="codes",
        width=32,
        depth=1,
        heads=4,
        dropout=0.4,
        readout="mean",
        networks=4,
        values="projection",
        sparsity=10,
    ),
    "behrt": _BEHRT,
    "med_bert": Design(order=True, within=True, readout="mean", masked=0.15, long_stay=True),
    "cehr_bert": Design(
        segments=True,
        marks="bounds",
        gaps=True,
        age="time2vec",
        time="time2vec",
        readout="mean",
        masked=0.15,
        visit_type=True,
    ),
    "hi_behrt": replace(_BEHRT, length=8192, width=32, depth=1, window=50, masked=0, byol=True),
    "mupod": replace(_VISITS, length=48, streams=3, static="head", readout="mean"),
    "rapt": replace(_VISITS, time="position", time_attention=True, masked=0.15),
    "setor": replace(_VISITS, order=True, ode=True, ancestors=True, readout="mean"),
    "rare_bert": Design(types=True, time="position", masked=0.15, labelled_share=0.8),
    "causal": Design(causal=True, time="time2vec", readout="last"),
    "gru": replace(
        _VISITS, recurrent=True, depth=1, time="position", static="head", readout="last"
    ),
}
TREES, EXTRA_TREES, LINEAR, ENSEMBLE = "boosted_trees", "extra_trees", "linear", "ensemble"
MODELS = (ENSEMBLE, *PRESETS, TREES, EXTRA_TREES, LINEAR)
BASELINES = (TREES, EXTRA_TREES, LINEAR, "gru")


def design_of(model: str, options: Mapping[str, Any]) -> Design:
    """`options` may name a `preset`, for where the model's name is an image encoder's."""
    preset = PRESETS.get(model, PRESETS[options.get("preset", DEFAULT)])
    return replace(preset, **{k: v for k, v in options.items() if k != "preset"})


def ablations(design: Design, dense: bool) -> dict[str, dict[str, Any]]:
    """By name, the options that take one mechanism out. `dense`: the data has signals."""
    off = vars(Design(values="none", signals=not dense))
    named = (
        *("types", "window", "streams", "signals", "values", "sparsity", "order", "segments"),
        *("within", "marks", "age", "time", "gaps", "time_attention", "ode", "causal"),
        *("convolution", "masked", "long_stay", "visit_type", "byol", "ancestors", "networks"),
        "labelled_share",
    )
    arms = {f"without {k}": {k: off[k]} for k in named if getattr(design, k) != off[k]}
    if design.window:
        arms["without window"] |= {"length": off["length"]}
    return arms
