"""`capped` and `Preprocessing.frames`, in ONNX's own text format. The export proves them equal."""

from typing import Any

import numpy as np
import onnx
import onnx.inliner

from vitrail.models.preprocessing import Preprocessing

# Integers are rounded after each pass, as OpenCV and Pillow round them.
_GRAPH = """
<opset_import: ["": {opset}, "vitrail": 1]>
resizing ({type}[rows, columns, channels] {name}) => (float[1, 3, {side}, {side}] resized)
<float most = {{{max_side}}}, float zero = {{0}}, float one = {{1}}, float half = {{0.5}},
 float white = {{255}}, float low = {{{low}}}, float range = {{{range}}},
 int64[1] first = {{0}}, int64[1] side = {{{side}}}, int64[2] pair = {{2, 2}},
 int64[2] none = {{0, 0}}, int64[4] frame = {{1, 3, {side}, {side}}}>
{{
    cast = Cast<to = 1>({name})
    planes = Transpose<perm = [2, 0, 1]>(cast)
    native = Unsqueeze(planes, first)
    extent = Shape<start = 2>(native)
    lengths = Cast<to = 11>(extent)
    longest = ReduceMax(lengths)
    cap = Cast<to = 11>(most)
    kept = Min(longest, cap)
    scaled = Mul(lengths, kept)
    exact = Div(scaled, longest)
    rounded = Round(exact)
    whole = Cast<to = 7>(rounded)
    ones = Div(pair, pair)
    target = Max(whole, ones)
    twice = Mul(target, pair)

    go = vitrail.Halves(native, twice)
    halved = Loop("", go, native) <body = halve (int64 n, bool on, float[] before)
        => (bool again, float[] after) {{
        mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(before)
        after = vitrail.HalfUp(mean)
        again = vitrail.Halves(after, twice)
    }}>
    left = Shape<start = 2>(halved)
    far = GreaterOrEqual(left, twice)
    skips = ReduceMax<keepdims = 0>(far)
    shrunk = If(skips) <then_branch = area () => (float[] averaged) {{
        had_rows, had_columns = Split<num_outputs = 2>(left)
        to_rows, to_columns = Split<num_outputs = 2>(target)
        down = vitrail.Overlaps(had_rows, to_rows)
        across = vitrail.Overlaps(had_columns, to_columns)
        turned = Transpose(across)
        narrow = MatMul(halved, turned)
        averaged = MatMul(down, narrow)
    }}, else_branch = linear () => (float[] blended) {{
        blended = Resize<mode = "linear", axes = [2, 3]>(halved, "", "", target)
    }}>
    capped = Round(shrunk)

    shifted = Sub(capped, low)
    unit = Div(shifted, range)
    clipped = Clip(unit, zero, one)
    grey = Mul(clipped, white)
    narrowed = Resize<mode = "linear", antialias = 1, axes = [3]>(grey, "", "", side)
    between = {between}(narrowed)
    square = Resize<mode = "linear", antialias = 1, axes = [2]>(between, "", "", side)
    levels = vitrail.HalfUp(square)
    resized = Expand(levels, frame)
}}

<domain: "vitrail", opset_import: ["": {opset}]>
HalfUp (x) => (y) {{
    half = Constant<value_float = 0.5>()
    raised = Add(x, half)
    y = Floor(raised)
}}

<domain: "vitrail", opset_import: ["": {opset}]>
Halves (x, least) => (can) {{
    two = Constant<value_int = 2>()
    zero = Constant<value_int = 0>()
    extent = Shape<start = 2>(x)
    odd = Mod(extent, two)
    even = Equal(odd, zero)
    large = GreaterOrEqual(extent, least)
    both = And(even, large)
    can = ReduceMin<keepdims = 0>(both)
}}

<domain: "vitrail", opset_import: ["": {opset}]>
Overlaps (had, wanted) => (weights) {{
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    column = Constant<value_ints = [1]>()
    n = Squeeze(had)
    m = Squeeze(wanted)
    sources = Range(zero, n, one)
    counted = Range(zero, m, one)
    targets = Unsqueeze(counted, column)
    source_starts = Mul(sources, m)
    source_ends = Add(source_starts, m)
    target_starts = Mul(targets, n)
    target_ends = Add(target_starts, n)
    starts = Max(source_starts, target_starts)
    ends = Min(source_ends, target_ends)
    lengths = Sub(ends, starts)
    shared = Max(lengths, zero)
    parts = Cast<to = 1>(shared)
    total = Cast<to = 1>(n)
    weights = Div(parts, total)
}}
"""


def resizing(
    name: str, dtype: np.dtype[Any], max_side: int, preprocessing: Preprocessing, opset: int
) -> onnx.ModelProto:
    """From (rows, columns, 1 or 3) to the network's frame. `int16` is Hounsfield units."""
    low, high = preprocessing.ct_window if dtype == np.int16 else (0, np.iinfo(dtype).max)
    text = _GRAPH.format(
        name=name,
        type=dtype.name,
        opset=opset,
        side=preprocessing.size,
        max_side=max_side,
        low=float(low),
        range=float(high - low),
        between="vitrail.HalfUp" if dtype == np.uint8 else "Identity",
    )
    return onnx.inliner.inline_local_functions(onnx.parser.parse_model(text))
