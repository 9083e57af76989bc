"""The timed kernels, each as MLIR and as PyTorch is asked to do the same work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from programs import ELEMENTS, Program, i64s, tensor_type, type_of

NCHW, NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


@dataclass
class Workload:
    mlir: str
    inputs: list[Tensor]
    function: Callable[..., Tensor]
    tolerance: float = 0.0  # the error allowed, as a share of the largest result
    has_peer: bool = True  # false where PyTorch has no such kernel, and `function` only gives the answer


def random(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape) if dtype.is_floating_point else torch.randint(-128, 128, shape, dtype=dtype)


def channels_last(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x.permute(NCHW)).permute(NHWC)


def far_padding(extent: int, window: int, stride: int, pad: int) -> int:
    """TOSA wants the strides to cover the padded input exactly."""
    return pad - (extent + 2 * pad - window) % stride


def pack(
    shape: Sequence[int],
    tiles: dict[int, int],
    outer: Sequence[int] | None = None,
    dtype: torch.dtype = torch.float32,
    inverse: bool = False,
) -> Workload:
    split = [m for d, n in enumerate(shape) for m in (-(-n // tiles.get(d, 1)), tiles.get(d, 1))]
    untiled = [2 * d + 1 for d in range(len(shape)) if d not in tiles]
    order = [2 * d for d in outer or range(len(shape))] + [2 * d + 1 for d in tiles]
    padding = [p for d in reversed(range(len(shape))) for p in (0, -shape[d] % tiles.get(d, 1))]
    packed_shape = [split[axis] for axis in order]

    def forward(x: Tensor) -> Tensor:
        padded = F.pad(x, padding) if any(padding) else x
        return padded.view(split).permute(order + untiled).contiguous().view(packed_shape)

    def backward(x: Tensor) -> Tensor:
        return x.permute(sorted(range(len(order)), key=order.__getitem__)).contiguous().view(*shape)

    x = random(packed_shape if inverse else shape, dtype)
    program, element = Program(x), ELEMENTS[dtype]
    target = program.empty(tensor_type(shape if inverse else packed_shape, dtype))
    fill = program.add(f"arith.constant {0.0 if dtype.is_floating_point else 0} : {element}", element)
    result = program.add(
        f"linalg.{'unpack' if inverse else 'pack'} %in0 {f'padding_value({fill.name} : {element})' * any(padding)} "
        f"{f'outer_dims_perm = {outer}' if outer else ''} inner_dims_pos = {list(tiles)} "
        f"inner_tiles = {list(tiles.values())} into {target.name} : {type_of(x)} -> {target.type}",
        target.type,
    )
    return Workload(program.returning(result), [x], backward if inverse else forward)


def pool(
    kind: str, shape: Sequence[int], window: int, stride: int, pad: int, dtype: torch.dtype = torch.float32
) -> Workload:
    @channels_last
    def function(x: Tensor) -> Tensor:
        if kind == "max":
            return F.max_pool2d(x.float(), window, stride, pad)
        return F.avg_pool2d(x.float(), window, stride, pad, count_include_pad=False)

    x = random(shape, dtype)
    program, pads = Program(x), [p for n in shape[1:3] for p in (pad, far_padding(n, window, stride, pad))]
    operands, attributes = program.arguments, i64s(kernel=[window] * 2, stride=[stride] * 2, pad=pads)
    if kind == "avg":
        operands = operands + [program.zero(dtype)] * 2
        attributes += f", acc_type = {'f32' if dtype.is_floating_point else 'i32'}"
    result = program.tosa(f"{kind}_pool2d", operands, tensor_type(function(x).shape, dtype), attributes)
    tolerance = 0.0 if kind == "max" else 1e-6 if dtype.is_floating_point else 1 / 128
    return Workload(program.returning(result), [x], function, tolerance, has_peer=dtype.is_floating_point)


def resize(mode: str, shape: Sequence[int], up: int, down: int) -> Workload:
    """Scales by `up / down`, with half-pixel centres."""
    x, size = random(shape), [n * up // down for n in shape[1:3]]
    torch_mode = "bilinear" if mode == "BILINEAR" else "nearest-exact"
    border = [(o - 1) * 2 * down - (n - 1) * 2 * up + down - up for n, o in zip(shape[1:3], size)]
    program = Program(x)
    shapes = map(program.shape, [[2 * up, 2 * down] * 2, [down - up] * 2, border])
    resized = tensor_type([shape[0], *size, shape[3]])
    result = program.tosa("resize", [*program.arguments, *shapes], resized, f"mode = {mode}")
    # PyTorch's coordinates are floats, which lose digits across a wide image.
    function = channels_last(lambda x: F.interpolate(x, size, mode=torch_mode))
    return Workload(program.returning(result), [x], function, 5e-4)


def reduce_sum(shape: Sequence[int], axis: int) -> Workload:
    program = Program(x := random(shape))
    kept = tensor_type([1 if d == axis else n for d, n in enumerate(shape)])
    result = program.tosa("reduce_sum", program.arguments, kept, f"axis = {axis} : i32")
    return Workload(program.returning(result), [x], lambda x: x.sum(axis, keepdim=True), 1e-5)


def argmax(shape: Sequence[int]) -> Workload:
    program = Program(x := random(shape))
    result = program.tosa("argmax", program.arguments, tensor_type(shape[:1], torch.int32), "axis = 1 : i32")
    return Workload(program.returning(result), [x], lambda x: x.argmax(1))


def rescale(shape: Sequence[int]) -> Workload:
    program = Program(x := torch.randint(-(1 << 15), 1 << 15, shape, dtype=torch.int32))
    multiplier = torch.randint(1 << 30, (1 << 31) - 1, shape[1:], dtype=torch.int32)
    shift = torch.randint(37, 41, shape[1:], dtype=torch.int8)
    operands = [*program.arguments, *map(program.constant, [multiplier, shift])]
    operands += [program.zero(torch.int32), program.zero(torch.int8)]
    attributes = "input_unsigned = false, output_unsigned = false, per_channel = true, scale32 = true"
    result = program.tosa(
        "rescale", operands, tensor_type(shape, torch.int8), f"{attributes}, rounding_mode = SINGLE_ROUND"
    )

    def function(x: Tensor) -> Tensor:
        return ((x.long() * multiplier + (1 << (shift.long() - 1))) >> shift).clamp(-128, 127)

    return Workload(program.returning(result), [x], function, has_peer=False)


def softmax(shape: Sequence[int]) -> Workload:
    program = Program(x := random(shape))
    [values], row, axis = program.arguments, tensor_type([shape[0], 1]), "axis = 1 : i32"
    shifted = program.tosa("sub", [values, program.tosa("reduce_max", [values], row, axis)], values.type)
    powers = program.tosa("exp", [shifted], values.type)
    share = program.tosa("reciprocal", [program.tosa("reduce_sum", [powers], row, axis)], row)
    result = program.tosa("mul", [powers, share, program.zero(torch.int8)], values.type)
    return Workload(program.returning(result), [x], lambda x: x.softmax(1), 1e-5)


def gated(shape: Sequence[int]) -> Workload:
    inputs = [random(shape), random(shape)]
    program = Program(*inputs)
    x, gate = program.arguments
    factors = [
        program.tosa("sigmoid", [gate], x.type),
        program.tosa("tanh", [x], x.type),
        program.zero(torch.int8),
    ]
    result = program.tosa("add", [program.tosa("mul", factors, x.type), x], x.type)
    return Workload(program.returning(result), inputs, lambda x, gate: gate.sigmoid() * x.tanh() + x, 1e-6)


def einsum(subscripts: str, inputs: list[Tensor], function: Callable[..., Tensor]) -> Workload:
    program = Program(*inputs)
    result = program.einsum(subscripts, type_of(function(*inputs)))
    return Workload(program.returning(result), inputs, function, 1e-4)


def matmul(rows: int, depth: int, columns: int) -> Workload:
    return einsum("ik,kj->ij", [random([rows, depth]), random([depth, columns])], torch.matmul)


def csr(rows: Tensor, columns: Tensor, size: int) -> Tensor:
    places = torch.unique(rows * size + columns)
    positions = torch.searchsorted(places, torch.arange(size + 1) * size)
    return torch.sparse_csr_tensor(
        positions.int(), (places % size).int(), torch.rand(len(places)) + 0.5, (size, size)
    )


def stencil(side: int) -> Tensor:
    """A 27-point stencil on a cube: even rows and local columns, as in finite elements."""
    cells, strides = torch.cartesian_prod(*[torch.arange(side)] * 3), torch.tensor([side * side, side, 1])
    neighbours = cells[:, None] + torch.cartesian_prod(*[torch.arange(-1, 2)] * 3)
    inside = ((neighbours >= 0) & (neighbours < side)).all(2)
    return csr(inside.nonzero()[:, 0], (neighbours * strides).sum(2)[inside], side**3)


def graph(scale: int) -> Tensor:
    """An R-MAT graph with shuffled vertices: a few huge rows, and many tiny or empty ones."""
    rows = columns = torch.zeros(16 << scale, dtype=torch.int64)
    for _ in range(scale):
        quadrant = torch.searchsorted(torch.tensor([0.57, 0.76, 0.95]), torch.rand(len(rows)))
        rows, columns = rows * 2 + quadrant // 2, columns * 2 + quadrant % 2
    label = torch.randperm(1 << scale)
    return csr(label[rows], label[columns], 1 << scale)


def spmv(matrix: Tensor) -> Workload:
    return einsum("ij,j->i", [matrix, random(matrix.shape[1:])], torch.matmul)


def spmm(matrix: Tensor, width: int) -> Workload:
    return einsum("ij,jk->ik", [matrix, random([matrix.shape[1], width])], torch.matmul)


def row_sum(matrix: Tensor) -> Workload:
    def function(a: Tensor) -> Tensor:
        return torch.segment_reduce(a.values(), "sum", offsets=a.crow_indices(), unsafe=True)

    return einsum("ij->i", [matrix], function)
