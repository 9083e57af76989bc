"""The timed programs: each as MLIR, and as every peer would be asked to do the same work."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F

ELEMENT = {f"float{n}": f"f{n}" for n in (16, 32, 64)} | {f"int{n}": f"i{n}" for n in (8, 16, 32, 64)}
NCHW, NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass
class Op:
    """One ONNX or LiteRT operator, with its operands in the layout that the peer prefers."""

    kind: str
    inputs: list[np.ndarray]
    constants: list[np.ndarray | None] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class Workload:
    mlir: str
    inputs: list[Any]  # numpy arrays and scipy sparse arrays
    expected: Any
    bound: Any = 0.0  # absolute error allowed: one number, or one per element
    torch: Callable[..., torch.Tensor] | None = None
    scipy: Callable[..., Any] | None = None
    graphblas: Callable[..., Any] | None = None
    onnx: Op | Path | None = None
    litert: Op | Path | None = None


def tensor(shape: Any, element: str = "f32", encoding: str = "") -> str:
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}{encoding and ', ' + encoding}>"


def type_of(array: np.ndarray) -> str:
    return tensor(array.shape, ELEMENT[array.dtype.name])


def main(arguments: list[str], result: str, body: str, header: str = "") -> str:
    signature = ", ".join(f"%a{i}: {t}" for i, t in enumerate(arguments))
    return f"{header}func.func @main({signature}) -> {result} {{\n{body}\n  return %r : {result}\n}}\n"


def const(name: str, array: np.ndarray) -> str:
    kind = type_of(array)
    values = f'dense<"0x{np.ascontiguousarray(array).tobytes().hex()}"> : {kind}'
    return f'  %{name} = "tosa.const"() <{{values = {values}}}> : () -> {kind}\n'


def const_shape(name: str, values: list[int]) -> str:
    attribute = f"dense<{values}> : tensor<{len(values)}xindex>"
    return f"  %{name} = tosa.const_shape {{values = {attribute}}} : () -> !tosa.shape<{len(values)}>\n"


def dense(rng: np.random.Generator, shape: Any, dtype: str = "float32") -> np.ndarray:
    if dtype.startswith("float"):
        return rng.standard_normal(shape, dtype=np.float32).astype(dtype)
    return rng.integers(-128, 128, shape).astype(dtype)


def on_cpu(function: Callable[..., torch.Tensor], *arrays: np.ndarray) -> np.ndarray:
    return function(*map(torch.from_numpy, arrays)).contiguous().numpy()


def channels_last(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x: function(x.permute(NCHW)).permute(NHWC)


def pack(
    rng: np.random.Generator,
    shape: Any,
    positions: list[int],
    tiles: list[int],
    outer: list[int] | None = None,
    dtype: str = "float32",
    inverse: bool = False,
) -> Workload:
    tile_of = dict(zip(positions, tiles))
    padded = [-(-n // tile_of.get(d, 1)) * tile_of.get(d, 1) for d, n in enumerate(shape)]
    split: list[int] = []
    outer_axis, inner_axis = {}, {}
    for d, n in enumerate(padded):
        outer_axis[d] = len(split)
        split.append(n // tile_of.get(d, 1))
        if d in tile_of:
            inner_axis[d] = len(split)
            split.append(tile_of[d])
    order = [outer_axis[d] for d in outer or range(len(shape))] + [inner_axis[d] for d in positions]
    padding = [p for n, m in zip(shape[::-1], padded[::-1]) for p in (0, m - n)]

    def forward(x: Any) -> Any:
        return (F.pad(x, padding) if any(padding) else x).view(split).permute(order).contiguous()

    def backward(x: Any) -> Any:
        return x.permute(np.argsort(order).tolist()).contiguous().view(shape)

    plain = dense(rng, shape, dtype)
    packed = on_cpu(forward, plain)
    source, result = (packed, plain) if inverse else (plain, packed)
    element = ELEMENT[dtype]
    layout = (
        f"{f'outer_dims_perm = {outer} ' if outer else ''}inner_dims_pos = {positions} inner_tiles = {tiles}"
    )
    body = f"""  %zero = arith.constant {"0.0" if element == "f32" else "0"} : {element}
  %e = tensor.empty() : {type_of(result)}
  %r = linalg.{"unpack" if inverse else "pack"} %a0 {f"padding_value(%zero : {element})" if any(padding) else ""}
    {layout} into %e : {type_of(source)} -> {type_of(result)}"""
    work = Workload(main([type_of(source)], type_of(result), body), [source], result)
    work.torch = backward if inverse else forward
    if not any(padding):
        view, perm = (packed, np.argsort(order).tolist()) if inverse else (plain.reshape(split), order)
        work.onnx = Op("Transpose", [view], attributes={"perm": perm})
        work.litert = Op("TRANSPOSE", [view], [np.array(perm, np.int32)])
    return work


def pool(
    rng: np.random.Generator,
    kind: str,
    shape: Any,
    window: int,
    stride: int,
    pad: int,
    dtype: str = "float32",
    zero_point: int = 0,
) -> Workload:
    x = dense(rng, shape, dtype)
    reduce = F.max_pool2d if kind == "max" else partial(F.avg_pool2d, count_include_pad=False)
    # TOSA wants the strides to cover the padded input exactly, so the far edge takes less padding.
    far = [pad - (n + 2 * pad - window) % stride for n in shape[1:3]]
    function = channels_last(lambda t: reduce(t, window, stride, pad))
    y = on_cpu(function, x.astype(np.float32))
    is_float = dtype.startswith("float")
    y = (y if is_float else np.round(y)).astype(dtype)
    attributes = (
        f"kernel = array<i64: {window}, {window}>, stride = array<i64: {stride}, {stride}>, "
        f"pad = array<i64: {pad}, {far[0]}, {pad}, {far[1]}>"
    )
    if kind == "max":
        body = f"  %r = tosa.max_pool2d %a0 {{{attributes}}} : ({type_of(x)}) -> {type_of(y)}"
    else:
        zero = np.full(1, zero_point, dtype)
        body = const("zp", zero) + (
            f"  %r = tosa.avg_pool2d %a0, %zp, %zp {{acc_type = {'f32' if is_float else 'i32'}, "
            f"{attributes}}} : ({type_of(x)}, {type_of(zero)}, {type_of(zero)}) -> {type_of(y)}"
        )
    bound = (
        0 if kind == "max" else {"float32": 1e-5, "float16": 2e-3}.get(dtype, 1)
    )  # TOSA rounds ties its own way
    work = Workload(main([type_of(x)], type_of(y), body), [x], y, bound)
    options: dict[str, Any] = {
        "filterHeight": window,
        "filterWidth": window,
        "strideH": stride,
        "strideW": stride,
    }
    options["padding"] = 0 if pad else 1  # SAME or VALID
    if dtype != "float16":
        work.litert = Op("MAX_POOL_2D" if kind == "max" else "AVERAGE_POOL_2D", [x], attributes=options)
    if is_float:
        work.torch = function
        options = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        work.onnx = Op("MaxPool" if kind == "max" else "AveragePool", [x.transpose(NCHW).copy()], [], options)
    return work


def resize(rng: np.random.Generator, mode: str, shape: Any, up: int, down: int) -> Workload:
    """Scale by up/down with half-pixel centres."""
    x = dense(rng, shape)
    size = [n * up // down for n in shape[1:3]]
    torch_mode = "bilinear" if mode == "BILINEAR" else "nearest-exact"
    function = channels_last(lambda t: F.interpolate(t, size, mode=torch_mode))
    y = on_cpu(function, x.astype(np.float64)).astype(np.float32)
    border = [(o - 1) * 2 * down - (n - 1) * 2 * up + down - up for n, o in zip(shape[1:3], size)]
    body = const_shape("scale", [2 * up, 2 * down] * 2) + const_shape("offset", [down - up] * 2)
    body += const_shape("border", border) + (
        f"  %r = tosa.resize %a0, %scale, %offset, %border {{mode = {mode}}} : "
        f"({type_of(x)}, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> {type_of(y)}"
    )
    work = Workload(main([type_of(x)], type_of(y), body), [x], y, 1e-4, torch=function)
    sizes = np.array([shape[0], shape[3], *size], np.int64)
    options = {"mode": "linear" if mode == "BILINEAR" else "nearest"}
    work.onnx = Op("Resize", [x.transpose(NCHW).copy()], [None, None, sizes], options)
    work.litert = Op(f"RESIZE_{mode}", [x], [np.array(size, np.int32)], {"halfPixelCenters": True})
    return work


def reduce_sum(rng: np.random.Generator, shape: Any, axis: int) -> Workload:
    x = dense(rng, shape)
    y = x.sum(axis, np.float64, keepdims=True).astype(np.float32)
    body = f"  %r = tosa.reduce_sum %a0 {{axis = {axis} : i32}} : ({type_of(x)}) -> {type_of(y)}"
    work = Workload(main([type_of(x)], type_of(y), body), [x], y, 2e-3, torch=lambda t: t.sum(axis))
    work.onnx = Op("ReduceSum", [x], [np.array([axis], np.int64)])
    work.litert = Op("SUM", [x], [np.array([axis], np.int32)], {"keepDims": True})
    return work


def argmax(rng: np.random.Generator, shape: Any) -> Workload:
    x = dense(rng, shape)
    y, axis = x.argmax(-1).astype(np.int32), len(shape) - 1
    body = f"  %r = tosa.argmax %a0 {{axis = {axis} : i32}} : ({type_of(x)}) -> {type_of(y)}"
    work = Workload(main([type_of(x)], type_of(y), body), [x], y, torch=lambda t: t.argmax(-1))
    work.onnx = Op("ArgMax", [x], attributes={"axis": axis})
    return work


def rescale(rng: np.random.Generator, shape: Any) -> Workload:
    x = rng.integers(-(1 << 15), 1 << 15, shape).astype(np.int32)
    multiplier = rng.integers(1 << 30, 1 << 31, shape[-1]).astype(np.int32)
    shift = rng.integers(37, 41, shape[-1]).astype(np.int8)
    wide = x.astype(np.int64) * multiplier + (np.int64(1) << (shift.astype(np.int64) - 1))
    y = np.clip((wide >> shift) + 3, -128, 127).astype(np.int8)
    operands = [multiplier, shift, np.zeros(1, np.int32), np.full(1, 3, np.int8)]
    body = "".join(const(f"c{i}", c) for i, c in enumerate(operands)) + (
        "  %r = tosa.rescale %a0, %c0, %c1, %c2, %c3 {input_unsigned = false, output_unsigned = false, "
        "per_channel = true, rounding_mode = SINGLE_ROUND, scale32 = true} : "
        f"({', '.join(map(type_of, [x, *operands]))}) -> {type_of(y)}"
    )
    return Workload(main([type_of(x)], type_of(y), body), [x], y)


def softmax(rng: np.random.Generator, shape: Any) -> Workload:
    x, t, row = dense(rng, shape), tensor(shape), tensor([shape[0], 1])
    body = (
        const("shift", np.zeros(1, np.int8))
        + f"""  %m = tosa.reduce_max %a0 {{axis = 1 : i32}} : ({t}) -> {row}
  %d = tosa.sub %a0, %m : ({t}, {row}) -> {t}
  %e = tosa.exp %d : ({t}) -> {t}
  %s = tosa.reduce_sum %e {{axis = 1 : i32}} : ({t}) -> {row}
  %i = tosa.reciprocal %s : ({row}) -> {row}
  %r = tosa.mul %e, %i, %shift : ({t}, {row}, tensor<1xi8>) -> {t}"""
    )
    function = partial(torch.softmax, dim=1)
    work = Workload(main([t], t, body), [x], y := on_cpu(function, x), 1e-4 * y, torch=function)
    work.onnx, work.litert = Op("Softmax", [x]), Op("SOFTMAX", [x], attributes={"beta": 1.0})
    return work


def gated(rng: np.random.Generator, shape: Any) -> Workload:
    x, g, t = dense(rng, shape), dense(rng, shape), tensor(shape)
    body = (
        const("shift", np.zeros(1, np.int8))
        + f"""  %s = tosa.sigmoid %a1 : ({t}) -> {t}
  %h = tosa.tanh %a0 : ({t}) -> {t}
  %m = tosa.mul %s, %h, %shift : ({t}, {t}, tensor<1xi8>) -> {t}
  %r = tosa.add %m, %a0 : ({t}, {t}) -> {t}"""
    )

    def function(x: Any, g: Any) -> Any:
        return torch.sigmoid(g) * torch.tanh(x) + x

    return Workload(main([t, t], t, body), [x, g], on_cpu(function, x, g), 1e-4, torch=function)


def filled(result: str, element: str = "f32", value: str = "") -> str:
    return f"""  %zero = arith.constant {value or ("0.0" if element[0] == "f" else "0")} : {element}
  %e = tensor.empty() : {result}
  %z = linalg.fill ins(%zero : {element}) outs(%e : {result}) -> {result}\n"""


def matmul(rng: np.random.Generator, m: int, k: int, n: int) -> Workload:
    a, b, t = dense(rng, (m, k)), dense(rng, (k, n)), tensor((m, n))
    body = (
        filled(t) + f"  %r = linalg.matmul ins(%a0, %a1 : {type_of(a)}, {type_of(b)}) outs(%z : {t}) -> {t}"
    )
    work = Workload(main([type_of(a), type_of(b)], t, body), [a, b], a @ b, 5e-3, torch=torch.matmul)
    work.scipy, work.onnx = np.matmul, Op("MatMul", [a, b])
    return work


def conv(rng: np.random.Generator, shape: Any, filters: int) -> Workload:
    x, w, bias = dense(rng, shape), dense(rng, (filters, 3, 3, shape[3])), dense(rng, filters)
    y = on_cpu(
        lambda x, w, b: F.conv2d(x.permute(NCHW), w.permute(NCHW), b, padding=1).permute(NHWC), x, w, bias
    )
    zero = np.zeros(1, np.float32)
    body = (
        const("w", w)
        + const("b", bias)
        + const("zp", zero)
        + (
            "  %r = tosa.conv2d %a0, %w, %b, %zp, %zp {acc_type = f32, dilation = array<i64: 1, 1>, "
            "pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>} : "
            f"({', '.join(map(type_of, [x, w, bias, zero, zero]))}) -> {type_of(y)}"
        )
    )
    work = Workload(main([type_of(x)], type_of(y), body), [x], y, 5e-3)
    work.onnx = Op("Conv", [x.transpose(NCHW).copy()], [w.transpose(NCHW).copy(), bias], {"pads": [1] * 4})
    work.litert = Op("CONV_2D", [x], [w, bias], {"padding": 0, "strideH": 1, "strideW": 1})
    return work


def encoding(name: str, levels: list[str]) -> str:
    dims = ", ".join(f"d{i}" for i in range(len(levels)))
    formats = ", ".join(f"d{i} : {level}" for i, level in enumerate(levels))
    return f"{name} = #sparse_tensor.encoding<{{ map = ({dims}) -> ({formats}), posWidth = 32, crdWidth = 32 }}>\n"


CSR = encoding("#CSR", ["dense", "compressed"])


def with_random_values(rng: np.random.Generator, matrix: Any) -> sp.csr_array:
    matrix = sp.csr_array(matrix, dtype=np.float32)
    matrix.sum_duplicates()
    values = rng.uniform(0.5, 1.5, matrix.nnz).astype(np.float32)
    return sp.csr_array(
        (values, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape
    )


def stencil(rng: np.random.Generator, side: int) -> sp.csr_array:
    """A 27-point stencil on a cube: even rows and local columns, as in finite elements."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return with_random_values(rng, sp.kron(sp.kron(line, line, "csr"), line, "csr"))


def graph(rng: np.random.Generator, scale: int, degree: int) -> sp.csr_array:
    """An R-MAT graph with shuffled vertices: a few huge rows, many tiny or empty ones."""
    edges = degree << scale
    rows, columns = np.zeros(edges, np.int64), np.zeros(edges, np.int64)
    for _ in range(scale):
        quadrant = np.searchsorted([0.57, 0.76, 0.95], rng.random(edges))
        rows, columns = rows * 2 + quadrant // 2, columns * 2 + quadrant % 2
    label = rng.permutation(1 << scale)
    return with_random_values(
        rng, sp.coo_array((np.ones(edges), (label[rows], label[columns])), (1 << scale,) * 2)
    )


def einsum(loops: str, reduced: str, operands: dict[str, str], result: str, at: str, init: str = "%z") -> str:
    """A linalg.generic that adds the product of `operands` (subscripts to type) into result[at]."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(s)})>" for s in [*operands, at])
    kinds = ", ".join('"reduction"' if i in reduced else '"parallel"' for i in loops)
    count = len(operands)
    products = "".join(f"    %p{i} = arith.mulf %p{i - 1}, %x{i} : f32\n" for i in range(1, count))
    return f"""  %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
    ins({", ".join(f"%a{i}" for i in range(count))} : {", ".join(operands.values())}) outs({init} : {result}) {{
  ^bb0(%p0: f32, {"".join(f"%x{i}: f32, " for i in range(1, count))}%o: f32):
{products}    %s = arith.addf %o, %p{count - 1} : f32
    linalg.yield %s : f32
  }} -> {result}"""


def sum_of_products(function: Callable[..., Any], inputs: list[Any]) -> tuple[Any, Any]:
    """The result in float64, and a bound on each element from the magnitude of its own terms."""
    wide = [x.astype(np.float64) for x in inputs]
    return function(*wide).astype(np.float32), 2e-5 * function(*map(abs, wide))


def sparse_kernel(
    loops: str,
    reduced: str,
    operands: dict[str, str],
    at: str,
    inputs: list[Any],
    function: Callable[..., Any],
    header: str = CSR,
) -> Workload:
    expected, bound = sum_of_products(function, inputs)
    result = type_of(expected)
    body = filled(result) + einsum(loops, reduced, operands, result, at)
    return Workload(main(list(operands.values()), result, body, header), inputs, expected, bound)


def spmv(rng: np.random.Generator, a: Any, transposed: bool = False) -> Workload:
    x = dense(rng, a.shape[0])
    inner, outer = "ij" if transposed else "ji"
    operands = {"ij": tensor(a.shape, "f32", "#CSR"), inner: type_of(x)}

    def function(a: Any, x: Any) -> Any:
        return (a.T if transposed else a) @ x

    work = sparse_kernel("ij", inner, operands, outer, [a, x], function)
    work.scipy, work.graphblas = function, lambda a, x: function(a, x).new()
    work.torch = (lambda a, x: a.t() @ x) if transposed else function
    return work


def spmm(rng: np.random.Generator, a: Any, width: int) -> Workload:
    b = dense(rng, (a.shape[1], width))
    work = sparse_kernel(
        "ijk", "j", {"ij": tensor(a.shape, "f32", "#CSR"), "jk": type_of(b)}, "ik", [a, b], operator.matmul
    )
    work.scipy = work.torch = operator.matmul
    return work


def row_sum(rng: np.random.Generator, a: Any) -> Workload:
    work = sparse_kernel("ij", "j", {"ij": tensor(a.shape, "f32", "#CSR")}, "i", [a], lambda a: a.sum(1))
    work.scipy, work.graphblas = lambda a: a.sum(1), lambda a: a.reduce_rowwise().new()
    work.torch = lambda a: torch.segment_reduce(a.values(), "sum", offsets=a.crow_indices(), unsafe=True)
    return work


def mttkrp(rng: np.random.Generator, shape: Any, entries: int, rank: int) -> Workload:
    at = tuple((n * rng.random(entries) ** 3).astype(np.int64) for n in shape)
    b = sp.coo_array((rng.uniform(0.5, 1.5, entries).astype(np.float32), at), shape)
    b.sum_duplicates()
    c, d = dense(rng, (shape[1], rank)), dense(rng, (shape[2], rank))

    def function(b: Any, c: Any, d: Any) -> Any:
        scatter = sp.csr_array((b.data, (b.coords[0], np.arange(b.nnz))), (shape[0], b.nnz))
        return scatter @ (c[b.coords[1]] * d[b.coords[2]])

    operands = {"ikl": tensor(shape, "f32", "#CSF"), "kj": type_of(c), "lj": type_of(d)}
    header = encoding("#CSF", ["compressed"] * 3)
    return sparse_kernel("iklj", "kl", operands, "ij", [b, c, d], function, header)


def sddmm(rng: np.random.Generator, a: Any, width: int) -> Workload:
    u, v, t = dense(rng, (a.shape[0], width)), dense(rng, (a.shape[1], width)), tensor(a.shape, "f32", "#CSR")
    rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))

    def function(a: Any, u: Any, v: Any) -> Any:
        return sp.csr_array(
            (a.data * np.einsum("ek,ek->e", u[rows], v[a.indices]), a.indices, a.indptr), a.shape
        )

    operands = {"ij": t, "ik": type_of(u), "jk": type_of(v)}
    body = f"  %e = tensor.empty() : {t}\n" + einsum("ijk", "k", operands, t, "ij", "%e")
    work = Workload(
        main(list(operands.values()), t, body, CSR), [a, u, v], *sum_of_products(function, [a, u, v])
    )
    work.torch = lambda a, u, v: torch.sparse.sampled_addmm(a, u, v.T, beta=0).values() * a.values()
    return work


def sparse_pair(rng: np.random.Generator, op: str, a: Any) -> Workload:
    b, t = with_random_values(rng, a.T), tensor(a.shape, "f32", "#CSR")
    body = f"  %e = tensor.empty() : {t}\n  %r = linalg.{op} ins(%a0, %a1 : {t}, {t}) outs(%e : {t}) -> {t}"
    function = getattr(operator, op)
    work = Workload(main([t, t], t, body, CSR), [a, b], *sum_of_products(function, [a, b]))
    work.torch = work.scipy = function
    work.graphblas = (lambda a, b: a.ewise_add(b).new()) if op == "add" else (lambda a, b: (a @ b).new())
    return work


def model(program: Path) -> Workload:
    """A network written by ../models/export.py; its .onnx or .tflite twin is what other runtimes get."""
    arrays = np.load(program.with_suffix(".npz"))
    inputs = [arrays[f"in{i}"] for i in range(sum(name.startswith("in") for name in arrays))]
    work = Workload(program.read_text(), inputs, arrays["out0"], arrays.get("tol0", 0))
    work.onnx, work.litert = (
        p if p.exists() else None for p in map(program.with_suffix, (".onnx", ".tflite"))
    )
    return work


def catalogue(seed: int, models: Path | None) -> Iterator[tuple[str, Callable[[], Workload]]]:
    """Name and builder of each workload. Any seed but 0 moves the sizes by up to a quarter."""
    sizes = np.random.default_rng(seed)

    def n(size: int, step: int = 1) -> int:
        return size if seed == 0 else max(1, round(size * sizes.uniform(0.75, 1.25) / step)) * step

    def sparse(
        kernel: Callable[..., Workload], make: Callable[..., Any], shape: Any, *rest: Any
    ) -> Callable[[np.random.Generator], Workload]:
        return lambda rng: kernel(rng, make(rng, *shape), *rest)

    def call(
        kernel: Callable[..., Workload], *arguments: Any, **named: Any
    ) -> Callable[[np.random.Generator], Workload]:
        return lambda rng: kernel(rng, *arguments, **named)

    web = (18, n(16))
    builders = {
        "pack/lhs-16x1": call(pack, (n(2048, 16), n(2048)), [0, 1], [16, 1]),
        "pack/rhs-16x16-transposed": call(pack, (n(2048, 16), n(2048, 16)), [1, 0], [16, 16], [1, 0]),
        "pack/padded-8x32": call(pack, (n(2000, 8) + 3, n(2000, 32) + 5), [0, 1], [8, 32]),
        "pack/i8-16x4": call(pack, (n(4096, 16), n(2048, 4)), [0, 1], [16, 4], dtype="int8"),
        "pack/nchw16c": call(pack, (4, n(128, 16), n(56), n(56)), [1], [16]),
        "pack/unpack-16x16": call(pack, (n(2048, 16), n(2048, 16)), [0, 1], [16, 16], inverse=True),
        "small/pack": call(pack, (n(128, 8), n(96, 8)), [1, 0], [8, 8]),
        "pool/max-3x3-s2": call(pool, "max", (4, n(112, 2), n(112, 2), n(64)), 3, 2, 1),
        "pool/max-13x13": call(pool, "max", (1, n(40), n(40), n(256)), 13, 1, 6),
        "pool/avg-3x3": call(pool, "avg", (4, n(35), n(35), n(288)), 3, 1, 1),
        "pool/avg-rgb-4x4": call(pool, "avg", (1, n(1080, 4), n(1920, 4), 3), 4, 4, 0),
        "pool/avg-i8-3x3": call(pool, "avg", (4, n(56), n(56), n(128)), 3, 1, 1, "int8"),
        "pool/max-i8-3x3-s2": call(pool, "max", (4, n(112, 2), n(112, 2), n(64)), 3, 2, 1, "int8"),
        "small/pool": call(pool, "avg", (1, n(14, 2), n(14, 2), n(32)), 2, 2, 0),
        "resize/bilinear-x2": call(resize, "BILINEAR", (1, n(128), n(128), n(64)), 2, 1),
        "resize/bilinear-rgb-up": call(resize, "BILINEAR", (1, n(720, 2), n(1280, 2), 3), 3, 2),
        "resize/bilinear-rgb-down": call(resize, "BILINEAR", (1, n(1080, 3), n(1920, 3), 3), 1, 3),
        "resize/nearest-x2": call(resize, "NEAREST_NEIGHBOR", (1, n(80), n(80), n(128)), 2, 1),
        "small/resize": call(resize, "BILINEAR", (1, n(16), n(16), n(21)), 2, 1),
        "fused/sum-rows": call(reduce_sum, (n(4096), n(1024)), 1),
        "fused/sum-columns": call(reduce_sum, (n(4096), n(1024)), 0),
        "fused/argmax": call(argmax, (n(512), n(512), n(21))),
        "fused/rescale": call(rescale, (4, n(56), n(56), n(256))),
        "fused/softmax": call(softmax, (n(4096), n(512))),
        "fused/gated": call(gated, (n(2048), n(1024))),
        "dense/matmul": call(matmul, n(1024), n(1024), n(1024)),
        "dense/matmul-skinny": call(matmul, n(8), n(2048), n(2048)),
        "dense/conv-3x3": call(conv, (1, n(56), n(56), n(128, 8)), n(128, 8)),
        "sparse/spmv-stencil": sparse(spmv, stencil, (n(56),)),
        "sparse/spmv-graph": sparse(spmv, graph, web),
        "sparse/spmv-transposed": sparse(spmv, graph, web, True),
        "small/spmv": sparse(spmv, graph, (11, n(8))),
        "sparse/row-sum": sparse(row_sum, graph, web),
        "sparse/spmm-32": sparse(spmm, graph, (16, n(16)), n(32)),
        "sparse/mttkrp": call(mttkrp, (n(3000), n(2000), n(5000)), n(1_000_000), n(32)),
        "sparse-out/sddmm": sparse(sddmm, graph, (16, n(16)), n(32)),
        "sparse-out/add": lambda rng: sparse_pair(rng, "add", graph(rng, 17, web[1])),
        "sparse-out/spgemm": lambda rng: sparse_pair(rng, "matmul", graph(rng, 13, web[1] // 2)),
    }
    for name, build in builders.items():
        yield name, partial(build, np.random.default_rng(seed))
    for program in sorted(models.glob("*.mlir")) if models else []:
        yield f"model/{program.stem}", partial(model, program)
