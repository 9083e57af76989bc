"""Convolutional networks with random weights. Batch norm is already folded, for both runtimes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from programs import Program, Value, i64s, tensor_type
from workloads import NCHW, Workload, channels_last, far_padding, random

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Image:
    """A square image as the MLIR program knows it."""

    value: Value
    side: int
    channels: int


class Network:
    """Builds the MLIR program and the list of PyTorch calls together."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.input = random(shape)
        self.program = Program(self.input)
        self.image = Image(self.program.arguments[0], shape[1], shape[3])
        self.layers: list[Function] = []

    def apply(self, op: str, others: list[Value], attributes: str, side: int = 0, channels: int = 0) -> None:
        side, channels = side or self.image.side, channels or self.image.channels
        result = tensor_type([len(self.input), side, side, channels])
        self.image = Image(
            self.program.tosa(op, [self.image.value, *others], result, attributes), side, channels
        )

    def slide(
        self, op: str, others: list[Value], attributes: str, window: int, stride: int, channels: int = 0
    ) -> None:
        side, pad = self.image.side, window // 2
        attributes += ", " + i64s(
            stride=[stride] * 2, pad=[pad, max(far_padding(side, window, stride, pad), 0)] * 2
        )
        self.apply(op, others, attributes, side // stride, channels)

    def conv(self, filters: int, window: int, stride: int = 1, depthwise: bool = False) -> None:
        depth, groups = (1, filters) if depthwise else (self.image.channels, 1)
        weights, bias = (
            random([filters, window, window, depth]) / (window * depth**0.5),
            random([filters]) / 10,
        )
        if window < stride:
            # TOSA has no negative padding, so the last row and column, which no window reaches, are cut.
            side = self.image.side - 1
            self.apply(
                "slice", [*map(self.program.shape, [[0] * 4, [len(self.input), side, side, depth]])], "", side
            )
            self.image = Image(self.image.value, side + 1, depth)
        constants = [
            *map(self.program.constant, [weights.permute(1, 2, 0, 3) if depthwise else weights, bias])
        ]
        attributes = f"acc_type = f32, {i64s(dilation=[1, 1])}"
        op = "depthwise_conv2d" if depthwise else "conv2d"
        self.slide(op, constants + [self.program.zero()] * 2, attributes, window, stride, filters)
        kernel = weights.permute(NCHW)
        self.layers.append(lambda x: F.conv2d(x, kernel, bias, stride, window // 2, groups=groups))

    def relu(self, most: float = 3e38) -> None:
        self.apply("clamp", [], f"min_val = 0.0 : f32, max_val = {most:e} : f32")
        self.layers.append(lambda x: x.clamp_(0, most))

    def max_pool(self) -> None:
        self.slide("max_pool2d", [], i64s(kernel=[3, 3]), 3, 2)
        self.layers.append(lambda x: F.max_pool2d(x, 3, 2, 1))

    def classify(self) -> None:
        attributes = f"acc_type = f32, {i64s(kernel=[self.image.side] * 2, stride=[1, 1], pad=[0] * 4)}"
        self.apply("avg_pool2d", [self.program.zero()] * 2, attributes, side=1)
        self.layers.append(lambda x: F.adaptive_avg_pool2d(x, 1))
        self.conv(1000, 1)

    def take(self, start: int) -> Function:
        """Removes the layers from `start` on, and gives them as one function."""
        layers, self.layers = self.layers[start:], self.layers[:start]

        def function(x: Tensor) -> Tensor:
            for layer in layers:
                x = layer(x)
            return x

        return function

    def join(self, start: int, source: Image, stride: int = 1) -> None:
        """Adds `source`, which went into layer `start`, to the image. A stride needs a projection."""
        branch, end, self.image = self.take(start), self.image, source
        if stride > 1:
            self.conv(end.channels, 1, stride)
        shortcut = self.take(start)
        self.apply("add", [end.value], "")
        self.layers.append(lambda x: branch(x).add_(shortcut(x)))

    def workload(self) -> Workload:
        return Workload(
            self.program.returning(self.image.value), [self.input], channels_last(self.take(0)), 1e-4
        )


def conv(shape: Sequence[int], filters: int) -> Workload:
    network = Network(shape)
    network.conv(filters, 3)
    return network.workload()


def resnet18() -> Workload:
    network = Network([1, 224, 224, 3])
    network.conv(64, 7, 2)
    network.relu()
    network.max_pool()
    for filters in [64, 64, 128, 128, 256, 256, 512, 512]:
        start, source, stride = len(network.layers), network.image, filters // network.image.channels
        network.conv(filters, 3, stride)
        network.relu()
        network.conv(filters, 3)
        network.join(start, source, stride)
        network.relu()
    network.classify()
    return network.workload()


def mobilenet_v2() -> Workload:
    network = Network([1, 224, 224, 3])
    network.conv(32, 3, 2)
    network.relu(6)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for filters, blocks, stride in stages:
        for block in range(blocks):
            start, source = len(network.layers), network.image
            if filters > 16:
                network.conv(6 * source.channels, 1)
                network.relu(6)
            network.conv(network.image.channels, 3, 1 if block else stride, depthwise=True)
            network.relu(6)
            network.conv(filters, 1)
            if block:
                network.join(start, source)
    network.conv(1280, 1)
    network.relu(6)
    network.classify()
    return network.workload()
