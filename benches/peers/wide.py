"""Workloads off the beaten track: other types, layouts, axes and formats. They find cliffs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from workloads import (
    CSR,
    ELEMENT,
    Op,
    Workload,
    const,
    const_shape,
    dense,
    filled,
    graph,
    main,
    on_cpu,
    pack,
    pool,
    resize,
    sparse_kernel,
    stencil,
    tensor,
    type_of,
    with_random_values,
)

Rng = np.random.Generator
WIDER = {"float16": "float32", "int8": "int32", "int16": "int32"}
FORMATS = {
    "csr": "i : dense, j : compressed",
    "csc": "j : dense, i : compressed",
    "dcsr": "i : compressed, j : compressed",
    "coo": "i : compressed(nonunique), j : singleton(soa)",
    "bsr": "i floordiv 4 : dense, j floordiv 4 : compressed, i mod 4 : dense, j mod 4 : dense",
    "csf": "i : compressed, j : compressed, k : compressed",
    "coo3": "i : compressed(nonunique), j : singleton(nonunique, soa), k : singleton(soa)",
}


def of_body(body: str, inputs: list[np.ndarray], y: np.ndarray, bound: Any = 0.0, **peers: Any) -> Workload:
    return Workload(main(list(map(type_of, inputs)), type_of(y), body), inputs, y, bound, **peers)


def tosa(
    op: str, inputs: list[np.ndarray], constants: list[np.ndarray], attributes: str, y: np.ndarray
) -> str:
    names = [f"%a{i}" for i in range(len(inputs))] + [f"%c{i}" for i in range(len(constants))]
    types = ", ".join(map(type_of, inputs + constants))
    body = "".join(const(f"c{i}", c) for i, c in enumerate(constants))
    return f"{body}  %r = tosa.{op} {', '.join(names)} {{{attributes}}} : ({types}) -> {type_of(y)}"


def linalg(op: str, operands: dict[str, np.ndarray], y: np.ndarray, start: str = "") -> str:
    return filled(type_of(y), ELEMENT[y.dtype.name], start) + (
        f"  %r = linalg.{op} ins({', '.join(operands)} : {', '.join(map(type_of, operands.values()))}) "
        f"outs(%z : {type_of(y)}) -> {type_of(y)}"
    )


def exactly(function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
    return on_cpu(function, *(x.astype(np.float64) for x in arrays))


def matmul(rng: Rng, batch: Any, m: int, k: int, n: int, dtype: str = "float32") -> Workload:
    a, b = dense(rng, (*batch, m, k), dtype), dense(rng, (*batch, k, n), dtype)
    y = exactly(torch.matmul, a, b).astype(WIDER.get(dtype, dtype))
    body = linalg("batch_matmul" if batch else "matmul", {"%a0": a, "%a1": b}, y)
    work = of_body(body, [a, b], y, 5e-3, torch=torch._int_mm if dtype == "int8" else torch.matmul)
    if dtype != "int16":
        work.onnx = Op("MatMulInteger" if dtype == "int8" else "MatMul", [a, b])
    return work


def convolution(
    rng: Rng,
    op: str,
    shape: Any,
    filters: int,
    window: int,
    stride: int = 1,
    dilation: int = 1,
    dtype: str = "float32",
) -> Workload:
    """A TOSA convolution. A depthwise one has `filters` for each channel."""
    rank, channels = len(shape) - 2, shape[-1]
    groups = channels if op == "depthwise_conv2d" else 1
    x = dense(rng, shape, dtype)
    w = dense(rng, (filters * groups, channels // groups, *[window] * rank), dtype)
    first, last = (0, rank + 1, *range(1, rank + 1)), (0, *range(2, rank + 2), 1)
    pad, stored = dilation * (window // 2), w.transpose(last)
    far = [pad - (n + 2 * pad - dilation * (window - 1) - 1) % stride for n in shape[1:-1]]
    options = {"strides": [stride] * rank, "dilations": [dilation] * rank, "pads": [pad] * 2 * rank}
    attributes = {"stride": [stride] * rank, "dilation": [dilation] * rank}
    attributes["pad"] = [p for end in far for p in (pad, end)]
    convolve: Any = partial([F.conv2d, F.conv3d][rank - 2], padding=pad, dilation=dilation, groups=groups)
    if op == "transpose_conv2d":
        w, convolve, options = w.swapaxes(0, 1).copy(), F.conv_transpose2d, {"strides": [stride] * rank}
        attributes = {"stride": [stride] * rank, "out_pad": [0] * 4}
    elif groups > 1:
        stored = w.reshape(channels, filters, window, window).transpose(2, 3, 0, 1)

    def function(x: Any, w: Any) -> Any:
        return convolve(x.permute(first), w, stride=stride).permute(last)

    y = exactly(function, x, w).astype("int32" if dtype == "int8" else dtype)
    text = f"acc_type = {ELEMENT[WIDER.get(dtype, dtype)]}" + "".join(
        f", {name} = array<i64: {str(values)[1:-1]}>" for name, values in attributes.items()
    )
    zero, bias = np.zeros(1, dtype), np.zeros(y.shape[-1], y.dtype)
    body = tosa(op, [x], [stored, bias, zero, zero], text, y)
    work = of_body(body, [x], y, 5e-3 + (dtype == "float16") * 1e-3 * abs(y))
    kind = "ConvTranspose" if op == "transpose_conv2d" else "ConvInteger" if dtype == "int8" else "Conv"
    work.onnx = Op(kind, [x.transpose(first).copy()], [w], options | {"group": groups})
    if dtype != "int8":
        work.torch = partial(function, w=torch.from_numpy(w))
    if dtype == "float32" and op in ("conv2d", "depthwise_conv2d"):
        steps = {
            "strideH": stride,
            "strideW": stride,
            "dilationHFactor": dilation,
            "dilationWFactor": dilation,
        }
        if groups > 1:
            steps, stored = steps | {"depthMultiplier": filters}, stored.reshape(1, window, window, -1)
        work.litert = Op("DEPTHWISE_CONV_2D" if groups > 1 else "CONV_2D", [x], [stored, bias], steps)
    return work


def planar_convolution(rng: Rng, shape: Any, filters: int, window: int, stride: int, groups: int) -> Workload:
    """As torch-mlir says it in linalg, with channels first and no padding."""
    rank, channels = len(shape) - 2, shape[1]
    x, w = dense(rng, shape), dense(rng, (filters, channels // groups, *[window] * rank))
    function: Any = partial([F.conv1d, F.conv2d][rank - 1], stride=stride, groups=groups)
    y = exactly(function, x, w).astype(np.float32)
    op, image, stored = ["conv_1d_ncw_fcw", "conv_2d_nchw_fchw"][rank - 1], x, w
    if groups == channels:
        op, stored = "depthwise_conv_2d_nchw_chw", w[:, 0]
    elif groups > 1:
        op, stored = "conv_2d_ngchw_gfchw", w.reshape(groups, -1, *w.shape[1:])
        image, y = (a.reshape(shape[0], groups, -1, *a.shape[2:]) for a in (x, y))
    op += f" {{strides = dense<{stride}> : vector<{rank}xi64>}}"
    work = of_body(const("w", stored) + linalg(op, {"%a0": image, "%w": stored}, y), [image], y, 5e-3)
    work.torch = lambda x: function(x.view(shape), torch.from_numpy(w))
    work.onnx = Op("Conv", [x], [w], {"strides": [stride] * rank, "group": groups})
    return work


def planar_pool(rng: Rng, shape: Any, window: int, stride: int) -> Workload:
    x, function = dense(rng, shape), partial(F.max_pool2d, kernel_size=window, stride=stride)
    y, taps = on_cpu(function, x), np.zeros((window, window), np.float32)
    op = f"pooling_nchw_max {{strides = dense<{stride}> : vector<2xi64>}}"
    body = const("w", taps) + linalg(op, {"%a0": x, "%w": taps}, y, "0xFF800000")
    options = {"kernel_shape": [window] * 2, "strides": [stride] * 2}
    return of_body(body, [x], y, torch=function, onnx=Op("MaxPool", [x], [], options))


def reduce(rng: Rng, kind: str, shape: Any, axis: int, dtype: str = "float32") -> Workload:
    x = dense(rng, shape, dtype)
    y = getattr(x.astype(np.float64), kind)(axis, keepdims=kind != "argmax")
    y = y.astype(np.int32 if kind == "argmax" else dtype)
    body = tosa(kind if kind == "argmax" else f"reduce_{kind}", [x], [], f"axis = {axis} : i32", y)
    bound = 1e-2 + 1e-3 * abs(y) if kind == "sum" and dtype != "int32" else 0
    work = of_body(
        body,
        [x],
        y,
        bound,
        torch=partial(getattr(torch, kind.replace("max", "amax", kind == "max")), dim=axis),
    )
    if kind == "argmax":
        work.onnx = Op("ArgMax", [x], attributes={"axis": axis})
    else:
        work.onnx = Op(f"Reduce{kind.title()}", [x], [np.array([axis], np.int64)])
    return work


def softmax(rng: Rng, shape: Any, axis: int, dtype: str = "float32") -> Workload:
    x, function = dense(rng, shape, dtype), partial(torch.softmax, dim=axis)
    y, t = exactly(function, x).astype(dtype), type_of(x)
    body = f"  %r = linalg.softmax dimension({axis}) ins(%a0 : {t}) outs(%a0 : {t}) -> {t}"
    bound = 1e-4 * y if dtype == "float32" else 1e-2 * y + 1e-6
    return of_body(body, [x], y, bound, torch=function, onnx=Op("Softmax", [x], attributes={"axis": axis}))


def masked_softmax(rng: Rng, shape: Any) -> Workload:
    """As PyTorch exports attention: a row that is all -inf gives zeros."""
    x, t, flags, row = dense(rng, shape), tensor(shape), tensor(shape, "i1"), tensor([shape[0], 1], "i1")
    x[::100] = -np.inf
    y, one = np.nan_to_num(exactly(partial(torch.softmax, dim=1), x)).astype(np.float32), tensor([1, 1])
    body = const("low", np.full((1, 1), -np.inf, np.float32)) + const("zero", np.zeros((1, 1), np.float32))
    body += f"""  %s = linalg.softmax dimension(1) ins(%a0 : {t}) outs(%a0 : {t}) -> {t}
  %e = tosa.equal %a0, %low : ({t}, {one}) -> {flags}
  %m = tosa.reduce_all %e {{axis = 1 : i32}} : ({flags}) -> {row}
  %r = tosa.select %m, %zero, %s : ({row}, {one}, {t}) -> {t}"""
    return of_body(body, [x], y, 1e-4 * y, torch=lambda x: torch._safe_softmax(x, 1))


def layer_norm(rng: Rng, shape: Any) -> Workload:
    x, t, row = dense(rng, shape), tensor(shape), tensor([shape[0], 1])
    body = const("shift", np.zeros(1, np.int8)) + const("n", np.full((1, 1), 1 / shape[1], np.float32))
    body += f"""  %s = tosa.reduce_sum %a0 {{axis = 1 : i32}} : ({t}) -> {row}
  %m = tosa.mul %s, %n, %shift : ({row}, tensor<1x1xf32>, tensor<1xi8>) -> {row}
  %d = tosa.sub %a0, %m : ({t}, {row}) -> {t}
  %q = tosa.mul %d, %d, %shift : ({t}, {t}, tensor<1xi8>) -> {t}
  %u = tosa.reduce_sum %q {{axis = 1 : i32}} : ({t}) -> {row}
  %v = tosa.mul %u, %n, %shift : ({row}, tensor<1x1xf32>, tensor<1xi8>) -> {row}
  %i = tosa.rsqrt %v : ({row}) -> {row}
  %r = tosa.mul %d, %i, %shift : ({t}, {row}, tensor<1xi8>) -> {t}"""
    function = partial(F.layer_norm, normalized_shape=shape[1:], eps=0.0)
    onnx = Op("LayerNormalization", [x], [np.ones(shape[1], np.float32)])
    return of_body(body, [x], exactly(function, x).astype(np.float32), 1e-4, torch=function, onnx=onnx)


def elementwise(rng: Rng, op: str, shapes: list[Any], dtype: str = "float32") -> Workload:
    inputs, function = [dense(rng, shape, dtype) for shape in shapes], getattr(torch, op)
    y = exactly(function, *inputs).astype(dtype)
    bound = (1e-3 if dtype == "float16" else 1e-6) * abs(y.astype(np.float64)) + 1e-6
    onnx = Op({"maximum": "Max"}.get(op, op.title()), inputs)
    return of_body(tosa(op, inputs, [], "", y), inputs, y, bound, torch=function, onnx=onnx)


def cast(rng: Rng, shape: Any, source: str, result: str) -> Workload:
    x = dense(rng, shape, source)
    y = (x if result.startswith("float") else np.round(x)).astype(result)
    return of_body(tosa("cast", [x], [], "", y), [x], y, torch=lambda x: x.to(getattr(torch, result)))


def transpose(rng: Rng, shape: Any, order: list[int], dtype: str = "float32") -> Workload:
    x = dense(rng, shape, dtype)
    y = x.transpose(order)
    work = of_body(tosa("transpose", [x], [], f"perms = array<i32: {str(order)[1:-1]}>", y), [x], y)
    work.torch, work.onnx = lambda x: x.permute(order).contiguous(), Op("Transpose", [x], [], {"perm": order})
    work.litert = Op("TRANSPOSE", [x], [np.array(order, np.int32)])
    return work


def concat(rng: Rng, shape: Any, count: int) -> Workload:
    inputs, axis = [dense(rng, shape) for _ in range(count)], len(shape) - 1
    y = np.concatenate(inputs, axis)
    work = of_body(tosa("concat", inputs, [], f"axis = {axis} : i32", y), inputs, y)
    work.torch, work.onnx = lambda *parts: torch.cat(parts, axis), Op("Concat", inputs, [], {"axis": axis})
    return work


def gather(rng: Rng, rows: int, count: int, width: int) -> Workload:
    x, at = dense(rng, (1, rows, width)), rng.integers(0, rows, (1, count), np.int32)
    y = x[:, at[0]]
    work = of_body(tosa("gather", [x, at], [], "", y), [x, at], y)
    work.torch = lambda x, at: x[0].index_select(0, at[0])
    work.onnx = Op("Gather", [x[0], at[0]])
    return work


def scatter(rng: Rng, rows: int, count: int, width: int) -> Workload:
    x, new = dense(rng, (1, rows, width)), dense(rng, (1, count, width))
    at, y = rng.permutation(rows)[None, :count], x.copy()
    y[:, at[0]] = new
    inputs = [x, at.astype(np.int32), new]
    work = of_body(tosa("scatter", inputs, [], "", y), inputs, y)
    work.torch = lambda x, _, new: x[0].index_copy(0, torch.from_numpy(at[0]), new[0])
    work.onnx = Op("ScatterND", [x[0], at.T.copy(), new[0]])
    return work


def resize_bytes(rng: Rng, shape: Any) -> Workload:
    """Doubles an int8 image with aligned corners, which gives exact sums."""
    x, size = dense(rng, shape, "int8"), [2 * n - 1 for n in shape[1:3]]
    y = exactly(lambda t: F.interpolate(t.permute(0, 3, 1, 2), size, mode="bilinear", align_corners=True), x)
    y = np.round(4 * y.transpose(0, 2, 3, 1)).astype(np.int32)
    body = const_shape("scale", [2, 1, 2, 1]) + const_shape("zeros", [0, 0])
    body += (
        "  %r = tosa.resize %a0, %scale, %zeros, %zeros {mode = BILINEAR} : "
        f"({type_of(x)}, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> {type_of(y)}"
    )
    return of_body(body, [x], y)


def dynamic(rng: Rng, kernel: Callable[..., Workload], *arguments: Any) -> Workload:
    """The same program, with the first extent of its first argument unknown."""
    work = kernel(rng, *arguments)
    first = type_of(work.inputs[0])
    text = work.mlir.replace("tensor.empty()", "tensor.empty(%rows)").replace(
        "{\n", f"{{\n  %axis = arith.constant 0 : index\n  %rows = tensor.dim %a0, %axis : {first}\n", 1
    )
    work.mlir = re.sub(f"tensor<{len(work.inputs[0])}x", "tensor<?x", text)
    return work


def encoding(name: str) -> str:
    dimensions = "i, j, k" if "k :" in FORMATS[name] else "i, j"
    return f"#F = #sparse_tensor.encoding<{{ map = ({dimensions}) -> ({FORMATS[name]}) }}>\n"


def blocks(rng: Rng, side: int) -> sp.csr_array:
    return with_random_values(rng, sp.kron(stencil(rng, side), np.ones((4, 4))))


def mesh(rng: Rng, side: int) -> sp.csr_array:
    """A stencil whose points are shuffled among their neighbours, so that its even rows have no diagonals."""
    order = np.argsort(np.arange(side**3) + rng.uniform(0, 100, side**3))
    return with_random_values(rng, stencil(rng, side)[order][:, order])


def sparse_product(rng: Rng, name: str, a: Any, width: Any = ()) -> Workload:
    """A matrix in some format times a vector or a matrix. Peers get their own format."""
    b, k = dense(rng, (a.shape[1], *width)), "k" * len(width)
    operands = {"ij": tensor(a.shape, "f32", "#F"), f"j{k}": type_of(b)}
    work = sparse_kernel(f"ij{k}", "j", operands, f"i{k}", [a, b], lambda a, b: a @ b, encoding(name))
    own = a.tobsr((4, 4)) if name == "bsr" else a.asformat(name.lstrip("d"))
    work.scipy = lambda _, b: own @ b
    work.torch = torch.matmul if name in ("csr", "dcsr") else None
    return work


def dense_times_sparse(rng: Rng, name: str, a: Any, rows: int) -> Workload:
    x = dense(rng, (rows, a.shape[0]))
    operands = {"ik": type_of(x), "kj": tensor(a.shape, "f32", "#F")}
    work = sparse_kernel("ijk", "k", operands, "ij", [x, a], lambda x, a: x @ a, encoding(name))
    own = a.asformat(name)
    work.scipy = lambda x, _: x @ own
    return work


def tensor_times_vector(rng: Rng, name: str, shape: Any, entries: int) -> Workload:
    at = tuple((n * rng.random(entries) ** 3).astype(np.int64) for n in shape)
    a, x = sp.coo_array((rng.uniform(0.5, 1.5, entries).astype(np.float32), at), shape), dense(rng, shape[2])
    a.sum_duplicates()

    def function(a: Any, x: Any) -> Any:
        return (a.reshape((-1, shape[2])) @ x).reshape(shape[:2])

    operands = {"ijk": tensor(shape, "f32", "#F"), "k": type_of(x)}
    return sparse_kernel("ijk", "k", operands, "ij", [a, x], function, encoding(name))


def convert(rng: Rng, name: str, a: Any) -> Workload:
    source, result = tensor(a.shape, "f32", "#CSR"), tensor(a.shape, "f32", "#F")
    body = f"  %r = sparse_tensor.convert %a0 : {source} to {result}"
    return Workload(
        main([source], result, body, CSR + encoding(name)), [a], a, 1e-6 * a, scipy=lambda a: a.asformat(name)
    )


def intersect(rng: Rng, a: Any) -> Workload:
    b, t = with_random_values(rng, a.T), tensor(a.shape, "f32", "#CSR")
    body = f"  %e = tensor.empty() : {t}\n  %r = linalg.mul ins(%a0, %a1 : {t}, {t}) outs(%e : {t}) -> {t}"
    work = Workload(main([t, t], t, body, CSR), [a, b], a * b, 1e-6 * a * b, scipy=lambda a, b: a * b)
    work.graphblas = lambda a, b: a.ewise_mult(b).new()
    return work


def catalogue(seed: int, scale: float) -> Iterator[tuple[str, Callable[[], Workload]]]:
    """Name and builder of each workload. `scale` stretches one extent of each."""

    def s(size: int, step: int = 1) -> int:
        return max(1, round(size * scale / step)) * step

    def web(rng: Rng) -> sp.csr_array:
        return graph(rng, max(6, round(16 + np.log2(scale))), 16)

    def image(side: int, channels: int) -> tuple[int, ...]:
        return (1, s(side, 2) + 4, side, channels)

    def planes(channels: int, side: int) -> tuple[int, ...]:
        return (1, channels, s(side, 2) + 5, side + 1)

    def on_web(kernel: Callable[..., Workload], *before: Any, **named: Any) -> Callable[[Rng], Workload]:
        return lambda rng: kernel(rng, *before, web(rng), **named)

    cube, rows = (s(96), 200, 150), (s(2001), 1000)
    builders: dict[str, Any] = {
        **{f"product/{ELEMENT[t]}": (matmul, (), s(500), 500, 500, t) for t in ELEMENT if t != "int64"},
        "product/batched": (matmul, (s(48),), 128, 64, 128),
        "product/batched-4x4": (matmul, (s(50_000),), 4, 4, 4),
        "product/matrix-vector": (matmul, (), s(2000), 2000, 1),
        "product/vector-matrix": (matmul, (), 1, 2000, s(2000)),
        "product/narrow": (matmul, (), s(20_000), 100, 3),
        "product/deep": (matmul, (), 32, s(50_000), 32),
        "product/dynamic": (dynamic, matmul, (), s(501), 500, 500),
        "conv/odd-channels": (convolution, "conv2d", image(56, 37), 51, 3),
        "conv/rgb-7x7-s2": (convolution, "conv2d", image(224, 3), 64, 7, 2),
        "conv/to-rgb": (convolution, "conv2d", image(224, 32), 3, 3),
        "conv/5x5": (convolution, "conv2d", image(56, 32), 32, 5),
        "conv/dilated": (convolution, "conv2d", image(56, 64), 64, 3, 1, 2),
        "conv/f16": (convolution, "conv2d", image(56, 64), 64, 3, 1, 1, "float16"),
        "conv/i8": (convolution, "conv2d", image(56, 64), 64, 3, 1, 1, "int8"),
        "conv/3d": (convolution, "conv3d", (1, s(16), 28, 28, 32), 32, 3),
        "conv/transposed-2x2": (convolution, "transpose_conv2d", image(56, 64), 32, 2, 2),
        "conv/transposed-4x4": (convolution, "transpose_conv2d", image(56, 64), 32, 4, 2),
        "conv/planar": (planar_convolution, planes(64, 56), 64, 3, 1, 1),
        "conv/planar-1x1": (planar_convolution, planes(128, 56), 128, 1, 1, 1),
        "conv/grouped": (planar_convolution, planes(128, 56), 128, 3, 1, 32),
        "conv/1d": (planar_convolution, (1, 80, s(3000)), 128, 5, 2, 1),
        "depthwise/3x3": (convolution, "depthwise_conv2d", image(112, 72), 1, 3),
        "depthwise/5x5-s2": (convolution, "depthwise_conv2d", image(112, 72), 1, 5, 2),
        "depthwise/7x7": (convolution, "depthwise_conv2d", image(56, 96), 1, 7),
        "depthwise/dilated": (convolution, "depthwise_conv2d", image(56, 144), 1, 3, 1, 2),
        "depthwise/rgb": (convolution, "depthwise_conv2d", image(512, 3), 1, 5),
        "depthwise/gray": (convolution, "conv2d", image(1000, 1), 1, 5),
        "depthwise/multiplier": (convolution, "depthwise_conv2d", image(112, 32), 2, 3),
        "depthwise/f16": (convolution, "depthwise_conv2d", image(112, 72), 1, 3, 1, 1, "float16"),
        "depthwise/planar": (planar_convolution, planes(72, 112), 72, 3, 1, 72),
        "depthwise/planar-s2": (planar_convolution, planes(72, 112), 72, 3, 2, 72),
        "image/planar-max-3x3-s2": (planar_pool, planes(64, 224), 3, 2),
        "image/planar-max-2x2-s2": (planar_pool, planes(64, 224), 2, 2),
        "image/avg-f16": (pool, "avg", image(112, 72), 3, 1, 1, "float16"),
        "image/avg-i8-zero-point": (pool, "avg", image(112, 72), 3, 1, 1, "int8", -128),
        "image/max-i16": (pool, "max", image(224, 72), 2, 2, 0, "int16"),
        "image/global-avg": (pool, "avg", (s(32), 7, 7, 1280), 7, 1, 0),
        "image/resize-gray": (resize, "BILINEAR", image(1000, 1), 3, 2),
        "image/resize-nearest-rgb": (resize, "NEAREST_NEIGHBOR", image(500, 3), 2, 1),
        "image/resize-i8": (resize_bytes, image(112, 40)),
        **{f"reduce/{k}-{a}": (reduce, k, cube, a) for k in ("sum", "max", "argmax") for a in range(3)},
        "reduce/sum-all": (reduce, "sum", (s(3_000_000),), 0),
        "reduce/argmax-all": (reduce, "argmax", (2, s(1_500_000)), 1),
        "reduce/sum-of-3": (reduce, "sum", (s(1_000_000), 3), 1),
        "reduce/sum-to-3": (reduce, "sum", (s(1_000_000), 3), 0),
        "reduce/sum-f16": (reduce, "sum", rows, 1, "float16"),
        "reduce/max-i8": (reduce, "max", rows, 1, "int8"),
        "reduce/softmax-0": (softmax, rows, 0),
        "reduce/softmax-of-10": (softmax, (s(100_000), 10), 1),
        "reduce/softmax-masked": (masked_softmax, (s(8000), 200)),
        "reduce/softmax-f16": (softmax, rows, 1, "float16"),
        "reduce/layer-norm": (layer_norm, (s(2001), 768)),
        "reduce/layer-norm-of-40": (layer_norm, (s(30_000), 40)),
        "reduce/dynamic": (dynamic, layer_norm, (s(2001), 768)),
        "map/add": (elementwise, "add", [rows, rows]),
        "map/add-f16": (elementwise, "add", [rows, rows], "float16"),
        "map/add-to-rgb": (elementwise, "add", [(s(700_000), 3), (1, 3)]),
        "map/add-to-pixel": (elementwise, "add", [(s(700_000), 3), (s(700_000), 1)]),
        "map/max-i8": (elementwise, "maximum", [rows, rows], "int8"),
        "map/erf": (elementwise, "erf", [rows]),
        "map/exp-f16": (elementwise, "exp", [rows], "float16"),
        "map/exp-f64": (elementwise, "exp", [rows], "float64"),
        "map/f32-to-i8": (cast, rows, "float32", "int8"),
        "map/i8-to-f16": (cast, rows, "int8", "float16"),
        "move/transpose": (transpose, rows, [1, 0]),
        "move/transpose-i8": (transpose, rows, [1, 0], "int8"),
        "move/to-planar-rgb": (transpose, image(1000, 3), [0, 3, 1, 2]),
        "move/from-planar-rgb": (transpose, planes(3, 1000), [0, 2, 3, 1]),
        "move/pack-f16": (pack, (s(2000, 8), 2000), [0, 1], [8, 2], None, "float16"),
        "move/concat": (concat, image(112, 40), 4),
        "move/interleave": (concat, (s(1_000_000), 1), 3),
        "move/gather-rows": (gather, 30_000, s(10_000), 128),
        "move/gather-elements": (gather, 100_000, s(1_000_000), 1),
        "move/gather-triples": (gather, 100_000, s(500_000), 3),
        "move/scatter-rows": (scatter, s(20_000), s(10_000), 128),
        "move/scatter-elements": (scatter, s(1_000_000), s(500_000), 1),
        **{f"formats/spmv-{f}": on_web(sparse_product, f) for f in ("csr", "csc", "dcsr", "coo")},
        **{f"formats/spmm-{f}": on_web(sparse_product, f, width=[16]) for f in ("csc", "dcsr", "coo")},
        "formats/spmv-mesh": lambda rng: sparse_product(rng, "csr", mesh(rng, round(40 * scale ** (1 / 3)))),
        "formats/spmv-bsr": lambda rng: sparse_product(rng, "bsr", blocks(rng, round(16 * scale ** (1 / 3)))),
        "formats/spmm-bsr": lambda rng: sparse_product(
            rng, "bsr", blocks(rng, round(16 * scale ** (1 / 3))), [16]
        ),
        **{f"formats/dense-times-{f}": on_web(dense_times_sparse, f, rows=16) for f in ("csr", "csc")},
        **{
            f"formats/ttv-{f}": (tensor_times_vector, f, (s(500), 400, 5000), s(10**6))
            for f in ("csf", "coo3")
        },
        **{f"formats/csr-to-{f}": on_web(convert, f) for f in ("csc", "coo")},
        "formats/intersect": on_web(intersect),
    }
    for name, builder in builders.items():
        kernel, *arguments = builder if isinstance(builder, tuple) else [builder]
        yield name, partial(kernel, np.random.default_rng(seed), *arguments)
