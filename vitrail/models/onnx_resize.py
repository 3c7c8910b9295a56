"""`capped` and `Preprocessing.frames`, in ONNX's own text format. The export proves them equal."""

from typing import Any

import numpy as np
import onnx
import onnx.inliner

from vitrail.models.preprocessing import Preprocessing

# Each resampling is a product with a matrix of weights, since runtimes differ in their `Resize`.
# Integers are rounded after each pass, as OpenCV and Pillow round them, and weights have 22 bits.
_GRAPH = """
<opset_import: ["": {opset}, "vitrail": 1]>
resizing ({type}[rows, columns, channels] {name}) => (float[1, 3, {side}, {side}] resized)
<double cap = {{{max_side}}}, double zero = {{0}}, double one = {{1}},
 double white = {{255}}, double low = {{{low}}}, double range = {{{range}}},
 int64[1] first = {{0}}, int64[1] side = {{{side}}}, int64[2] pair = {{2, 2}},
 int64[4] whole_frame = {{1, 3, {side}, {side}}}>
{{
    cast = Cast<to = 1>({name})
    planes = Transpose<perm = [2, 0, 1]>(cast)
    native = Unsqueeze(planes, first)
    extent = Shape<start = 2>(native)
    lengths = Cast<to = 11>(extent)
    longest = ReduceMax(lengths)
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
    had_rows, had_columns = Split<num_outputs = 2>(left)
    rows_kept, columns_kept = Split<num_outputs = 2>(target)
    down, across = If(skips) <then_branch = area () => (double[] a, double[] b) {{
        a = vitrail.Overlaps(had_rows, rows_kept)
        b = vitrail.Overlaps(had_columns, columns_kept)
    }}, else_branch = linear () => (double[] c, double[] d) {{
        c = vitrail.Triangles(had_rows, rows_kept, zero)
        d = vitrail.Triangles(had_columns, columns_kept, zero)
    }}>
    turned = Transpose(across)
    precise = Cast<to = 11>(halved)
    narrow = MatMul(precise, turned)
    shrunk = MatMul(down, narrow)
    capped = Round(shrunk)

    shifted = Sub(capped, low)
    unit = Div(shifted, range)
    clipped = Clip(unit, zero, one)
    grey = Mul(clipped, white)
    sideways = vitrail.Triangles(columns_kept, side, one)
    upright = vitrail.Triangles(rows_kept, side, one)
    flipped = Transpose(sideways)
    narrowed = MatMul(grey, flipped)
    between = {between}(narrowed)
    square = MatMul(upright, between)
    levels = vitrail.HalfUp(square)
    single = Cast<to = 1>(levels)
    resized = Expand(single, whole_frame)
}}

<domain: "vitrail", opset_import: ["": {opset}]>
HalfUp (x) => (y) {{
    constant = Constant<value_float = 0.5>()
    half = CastLike(constant, x)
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
    parts = Cast<to = 11>(shared)
    total = Cast<to = 11>(n)
    weights = Div(parts, total)
}}

<domain: "vitrail", opset_import: ["": {opset}]>
Triangles (had, wanted, antialias) => (weights) {{
    half = Constant<value = double {{0.5}}>()
    one = Constant<value = double {{1}}>()
    steps = Constant<value = double {{4194304}}>()
    column = Constant<value_ints = [1]>()
    had_one = Squeeze(had)
    wanted_one = Squeeze(wanted)
    n = Cast<to = 11>(had_one)
    m = Cast<to = 11>(wanted_one)
    scale = Div(n, m)
    widened = Mul(scale, antialias)
    reach = Max(widened, one)
    sources = Range(half, n, one)
    middles = Range(half, m, one)
    targets = Unsqueeze(middles, column)
    centres = Mul(targets, scale)
    offsets = Sub(sources, centres)
    distances = Abs(offsets)
    nearness = Sub(reach, distances)
    parts = Relu(nearness)
    totals = ReduceSum(parts, column)
    shares = Div(parts, totals)
    fine = Mul(shares, steps)
    fixed = Round(fine)
    weights = Div(fixed, steps)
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
