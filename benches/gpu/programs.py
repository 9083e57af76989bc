"""Writes MLIR programs, one operation at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

ELEMENTS = {torch.float32: "f32", torch.int8: "i8", torch.int32: "i32"}
CSR = "#sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed), posWidth = 32, crdWidth = 32 }>"


@dataclass(frozen=True)
class Value:
    name: str
    type: str


def tensor_type(shape: Sequence[int], dtype: torch.dtype = torch.float32, encoding: str = "") -> str:
    return f"tensor<{''.join(f'{n}x' for n in shape)}{ELEMENTS[dtype]}{encoding and ', ' + encoding}>"


def type_of(array: torch.Tensor) -> str:
    return tensor_type(array.shape, array.dtype, CSR if array.is_sparse_csr else "")


def i64s(**lists: Sequence[int]) -> str:
    return ", ".join(f"{name} = array<i64: {', '.join(map(str, values))}>" for name, values in lists.items())


class Program:
    """A function `@main` whose arguments have the types of `inputs`."""

    def __init__(self, *inputs: torch.Tensor) -> None:
        self.arguments = [Value(f"%in{i}", type_of(array)) for i, array in enumerate(inputs)]
        self.lines: list[str] = []

    def add(self, text: str, result: str) -> Value:
        value = Value(f"%v{len(self.lines)}", result)
        self.lines.append(f"  {value.name} = {text}\n")
        return value

    def tosa(self, op: str, operands: Sequence[Value], result: str, attributes: str = "") -> Value:
        names, types = ", ".join(v.name for v in operands), ", ".join(v.type for v in operands)
        return self.add(
            f"tosa.{op} {names} {attributes and f'{{{attributes}}}'} : ({types}) -> {result}", result
        )

    def constant(self, array: torch.Tensor) -> Value:
        digits, kind = array.cpu().contiguous().numpy().tobytes().hex(), type_of(array)
        return self.add(f'"tosa.const"() <{{values = dense<"0x{digits}"> : {kind}}}> : () -> {kind}', kind)

    def zero(self, dtype: torch.dtype = torch.float32) -> Value:
        return self.constant(torch.zeros(1, dtype=dtype))

    def shape(self, values: Sequence[int]) -> Value:
        kind, attribute = (
            f"!tosa.shape<{len(values)}>",
            f"dense<{list(values)}> : tensor<{len(values)}xindex>",
        )
        return self.add(f"tosa.const_shape {{values = {attribute}}} : () -> {kind}", kind)

    def empty(self, result: str) -> Value:
        return self.add(f"tensor.empty() : {result}", result)

    def einsum(self, subscripts: str, result: str) -> Value:
        """A `linalg.generic` that adds up the product of all the arguments, as in `ij,j->i`."""
        inputs, output = subscripts.split("->")
        loops, start = sorted(set(inputs) - {","}), self.empty(result)
        if CSR not in result:
            zero = self.add("arith.constant 0.0 : f32", "f32")
            start = self.add(
                f"linalg.fill ins({zero.name} : f32) outs({start.name} : {result}) -> {result}", result
            )
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(s)})>" for s in [*inputs.split(","), output]
        )
        kinds = ", ".join('"parallel"' if loop in output else '"reduction"' for loop in loops)
        others = range(1, len(self.arguments))
        return self.add(
            f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
    ins({", ".join(v.name for v in self.arguments)} : {", ".join(v.type for v in self.arguments)})
    outs({start.name} : {result}) {{
  ^bb0(%p0: f32, {"".join(f"%x{i}: f32, " for i in others)}%old: f32):
    {" ".join(f"%p{i} = arith.mulf %p{i - 1}, %x{i} : f32" for i in others)}
    %new = arith.addf %old, %p{len(others)} : f32
    linalg.yield %new : f32
  }} -> {result}""",
            result,
        )

    def returning(self, result: Value) -> str:
        signature = ", ".join(f"{v.name}: {v.type}" for v in self.arguments)
        body = "".join(self.lines)
        return f"func.func @main({signature}) -> {result.type} {{\n{body}  return {result.name} : {result.type}\n}}\n"
