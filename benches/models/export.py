#!/usr/bin/env python3
"""Export PyTorch networks to MLIR through torch-mlir, as conformance cases.

docs/exporting.md lists the networks and explains the error bound.
"""

from __future__ import annotations

import argparse
import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

SEED = 0
RELATIVE_BOUND = 1e-4
HEADROOM = 5  # PyTorch's own f32 error must be this many times under the bound.
OUTPUT_TYPES = {"tosa": "tosa", "linalg": "linalg-on-tensors"}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGE = (
    "The ferry left the harbour at dawn, carrying forty crates of oranges, two bicycles and a "
    "piano that nobody had ordered. By noon the fog was so thick that the captain steered by "
    "the sound of the church bells. The passengers played cards, argued about the price of "
    "diesel, and agreed that the timetable had always been a work of fiction. When the island "
    "finally appeared, the whole village was waiting on the pier to see who would claim it."
)

AnyModule = TypeVar("AnyModule", bound=nn.Module)


@dataclass(frozen=True)
class Network:
    """A module, the arguments of its case, and which of their dimensions are dynamic."""

    module: nn.Module
    inputs: tuple[Tensor, ...]
    dynamic_shapes: tuple[dict[int, Any], ...] | None = None


@dataclass(frozen=True)
class Recipe:
    """How to build a network, and the keys of OUTPUT_TYPES to export it to."""

    build: Callable[[], Network]
    dialects: tuple[str, ...] = ("tosa", "linalg")
    upsample_by_gather: bool = False


def images(count: int, size: int) -> Tensor:
    """Noise at several scales: unlike white noise, it survives pooling as a photograph does."""
    octaves = [torch.randn(count, 3, side, side) for side in (2, size // 8, size // 2, size)]
    return torch.stack([functional.interpolate(o, size, mode="bilinear") for o in octaves]).sum(0) / 1.5


@torch.no_grad()
def randomized(module: AnyModule) -> AnyModule:
    """Redraw every parameter; default zeros and ones would hide a dropped bias or scale."""
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0.0, 0.2)
        elif parameter.ndim == 1:
            parameter.uniform_(0.5, 1.5)
        else:
            parameter.normal_(0.0, parameter[0].numel() ** -0.5)
    return module.eval()


@torch.no_grad()
def random_image_network(module: nn.Module, size: int, batch: int = 1) -> Network:
    """Random weights, with batch-norm statistics measured on images so activations stay alive."""
    randomized(module)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.bias.add_(0.5)  # Mostly open ReLUs keep a deep random network from being chaotic.
            layer.momentum = 1.0
            layer.train()
    module(images(8, size))
    return Network(module.eval(), (images(batch, size),))


class UNet(nn.Module):
    """Three levels; max and average pooling going down, bilinear and nearest going up."""

    def __init__(self, width: int, classes: int = 3) -> None:
        super().__init__()
        self.down1 = self.block(3, width)
        self.down2 = self.block(width, 2 * width)
        self.bottom = self.block(2 * width, 4 * width)
        self.up2 = self.block(6 * width, 2 * width)
        self.up1 = self.block(3 * width, width)
        self.head = nn.Conv2d(width, classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Sequential:
        layer = torchvision.ops.Conv2dNormActivation
        return nn.Sequential(layer(inputs, outputs), layer(outputs, outputs))

    def forward(self, image: Tensor) -> Tensor:
        full = self.down1(image)
        half = self.down2(functional.max_pool2d(full, 2))
        x = self.bottom(functional.avg_pool2d(half, 2))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        x = self.up2(torch.cat([x, half], dim=1))
        x = functional.interpolate(x, scale_factor=2, mode="nearest")
        x = self.up1(torch.cat([x, full], dim=1))
        return torch.sigmoid(self.head(x))


class SentenceEncoder(nn.Module):
    """A BERT that returns its token states and their masked, normalized mean."""

    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        states = self.bert(input_ids=tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).to(states.dtype)
        mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return states, functional.normalize(mean, dim=1)


def sentence_network(bert: Any, tokens: Tensor, mask: Tensor, dynamic: bool) -> Network:
    length = torch.export.Dim("length", min=2, max=bert.config.max_position_embeddings)
    shapes = ({1: length}, {1: length}) if dynamic else None
    return Network(SentenceEncoder(bert).eval(), (tokens, mask), shapes)


def resnet18() -> Network:
    return Network(timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), (images(1, 224),))


def mobilenet_v2() -> Network:
    return random_image_network(torchvision.models.mobilenet_v2(), 224)


def timm_network(name: str) -> Network:
    return random_image_network(timm.create_model(name), 224)


def minilm(length: int, dynamic: bool = False) -> Network:
    bert = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    text = tokenizer([PASSAGE], padding="max_length", max_length=length, return_tensors="pt")
    return sentence_network(bert, text["input_ids"], text["attention_mask"], dynamic)


def unet(width: int, size: int) -> Network:
    return random_image_network(UNet(width), size)


def small_resnet() -> Network:
    module = timm.create_model("resnet18", channels=(8, 12, 16, 24), num_classes=10)
    return random_image_network(module, 64)


def small_mobilenet_v2() -> Network:
    stages = [[1, 16, 1, 1], [6, 24, 2, 2], [6, 32, 2, 2], [6, 64, 2, 2]]
    module = torchvision.models.MobileNetV2(10, width_mult=0.25, inverted_residual_setting=stages)
    return random_image_network(module, 64)


def small_bert(batch: int, length: int, dynamic: bool = False) -> Network:
    config = transformers.BertConfig(
        vocab_size=200,
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=96,
        max_position_embeddings=64,
    )
    bert = randomized(transformers.BertModel(config, add_pooling_layer=False))
    mask = torch.arange(length) < torch.randint(length // 2, length, (batch, 1))
    tokens = torch.randint(1, config.vocab_size, (batch, length)) * mask
    return sentence_network(bert, tokens, mask.long(), dynamic)


FULL = {
    "resnet18": Recipe(resnet18),
    "mobilenet_v2": Recipe(mobilenet_v2, ("tosa",)),
    "minilm": Recipe(partial(minilm, 128)),
    "minilm_dynamic": Recipe(partial(minilm, 101, dynamic=True), ("linalg",)),
    "unet": Recipe(partial(unet, 16, 256), ("tosa",)),
    "unet_gather": Recipe(partial(unet, 16, 256), ("tosa",), upsample_by_gather=True),
    "efficientnet_b0": Recipe(partial(timm_network, "efficientnet_b0")),
    "convnext_atto": Recipe(partial(timm_network, "convnext_atto"), ("linalg",)),
    "vit_tiny": Recipe(partial(timm_network, "vit_tiny_patch16_224"), ("linalg",)),
}
SMALL = {
    "resnet": Recipe(small_resnet),
    "mobilenet_v2": Recipe(small_mobilenet_v2),
    "bert": Recipe(partial(small_bert, 2, 24)),
    "bert_dynamic": Recipe(partial(small_bert, 1, 19, dynamic=True), ("linalg",)),
    "unet": Recipe(partial(unet, 6, 48), ("tosa",)),
    "unet_gather": Recipe(partial(unet, 6, 48), upsample_by_gather=True),
}


@torch.no_grad()
def evaluate(network: Network, dtype: torch.dtype) -> tuple[Tensor, ...]:
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in network.inputs]
    results = copy.deepcopy(network.module).to(dtype)(*inputs)
    return results if isinstance(results, tuple) else (results,)


def case_arrays(name: str, network: Network) -> dict[str, Any]:
    """The arguments, PyTorch's float64 results rounded to f32, and their bounds."""
    arrays: dict[str, Any] = {f"in{i}": x.numpy() for i, x in enumerate(network.inputs)}
    results = zip(evaluate(network, torch.float64), evaluate(network, torch.float32), strict=True)
    for i, (exact, single) in enumerate(results):
        bound = RELATIVE_BOUND * exact.abs().max().item()
        error = (single - exact).abs().max().item()
        print(f"{name}: result {i} has bound {bound:.1e}; PyTorch's f32 error is {error:.1e}")
        if not error * HEADROOM < bound:
            raise ValueError(f"{name} is too ill-conditioned for its bound")
        arrays[f"out{i}"] = exact.float().numpy()
        arrays[f"tol{i}"] = np.float64(bound)
    return arrays


def repeat_pixels(image: Tensor, _size: None, factors: Sequence[float]) -> Tensor:
    """Nearest upsampling by whole factors, which becomes tosa.tile."""
    return image.repeat_interleave(int(factors[0]), 2).repeat_interleave(int(factors[1]), 3)


def decompositions(upsample_by_gather: bool) -> dict[Any, Callable[..., Any]]:
    """By torch-mlir's own table, bilinear upsampling is four gathers and nearest fails in TOSA."""
    aten = torch.ops.aten
    table = dict(get_decomposition_table())
    if upsample_by_gather:
        return table | torch._decomp.get_decompositions([aten.upsample_nearest2d])
    del table[aten.upsample_bilinear2d.vec]
    return table | {aten.upsample_nearest2d.vec: repeat_pixels}


def to_mlir(network: Network, dialect: str, upsample_by_gather: bool) -> str:
    """The text exactly as torch-mlir prints it, which is without locations."""
    for layer in network.module.modules():  # torch-mlir finds only persistent buffers.
        for name, buffer in list(layer.named_buffers(recurse=False)):
            layer.register_buffer(name, buffer, persistent=True)
    module = fx.export_and_import(
        network.module,
        *network.inputs,
        output_type=OUTPUT_TYPES[dialect],
        dynamic_shapes=network.dynamic_shapes,
        decomposition_table=decompositions(upsample_by_gather),
    )
    return str(module)


def to_onnx(network: Network) -> bytes:
    program = torch.onnx.export(
        network.module,
        network.inputs,
        input_names=[f"in{i}" for i in range(len(network.inputs))],
        dynamic_shapes=network.dynamic_shapes,
        verbose=False,
    )
    assert program is not None
    return program.model_proto.SerializeToString()


def export(name: str, recipe: Recipe, folder: Path, with_onnx: bool) -> None:
    torch.manual_seed(SEED)
    network = recipe.build()
    arrays = case_arrays(name, network)
    onnx = to_onnx(network) if with_onnx else None
    for dialect in recipe.dialects:
        stem = folder / f"{name}_{dialect}"
        text = to_mlir(network, dialect, recipe.upsample_by_gather)
        stem.with_suffix(".mlir").write_text(text, encoding="utf-8")
        np.savez_compressed(stem.with_suffix(".npz"), **arrays)
        if onnx:
            stem.with_suffix(".onnx").write_bytes(onnx)


def main(full: Mapping[str, Recipe], small: Mapping[str, Recipe], argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description="Export PyTorch networks as conformance cases.")
    parser.add_argument("names", nargs="*", help="networks to export (default: all)")
    parser.add_argument("--out", type=Path, required=True, help="a folder outside the repository")
    parser.add_argument("--small", action="store_true", help="the narrow networks, without ONNX")
    options = parser.parse_args(argv)

    recipes = small if options.small else full
    if unknown := sorted(set(options.names) - set(recipes)):
        parser.error(f"no network {', '.join(unknown)}; choose from {', '.join(recipes)}")
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.names or recipes:
        export(name, recipes[name], options.out, with_onnx=not options.small)


if __name__ == "__main__":
    main(FULL, SMALL, sys.argv[1:])
