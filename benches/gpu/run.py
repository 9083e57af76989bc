#!/usr/bin/env python3
"""Checks and times a built `tensel` on a GPU, beside PyTorch on CUDA and a device copy, and prints one table.

Needs numpy, scipy and torch. Without CUDA, PyTorch runs on the CPU and the table is only a rehearsal.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import networks
import workloads as w

QUEUED_CALLS = 20  # as many as `tensel bench` queues before it waits
BATCHES = 7
PEER_DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def catalogue(shrink: int) -> dict[str, Callable[[], w.Workload]]:
    """Unless shrunk, each kernel that is bound by memory moves at least 512 MB, far more than any cache."""

    def n(size: int) -> int:
        return max(size // shrink, 1)

    halvings, i8 = shrink.bit_length() - 1, torch.int8
    return {
        "pack/lhs-16x1": lambda: w.pack([16 * n(512), 8192], {0: 16, 1: 1}),
        "pack/rhs-16x16-transposed": lambda: w.pack([16 * n(512), 8192], {1: 16, 0: 16}, [1, 0]),
        "pack/padded-8x32": lambda: w.pack([8 * n(1024) + 3, 8197], {0: 8, 1: 32}),
        "pack/i8-16x4": lambda: w.pack([16 * n(1024), 16384], {0: 16, 1: 4}, dtype=i8),
        "pack/nchw16c": lambda: w.pack([n(168), 128, 56, 56], {1: 16}),
        "pack/unpack-16x16": lambda: w.pack([16 * n(512), 8192], {0: 16, 1: 16}, inverse=True),
        "pool/max-3x3-s2": lambda: w.pool("max", [n(128), 112, 112, 64], 3, 2, 1),
        "pool/max-13x13": lambda: w.pool("max", [n(160), 40, 40, 256], 13, 1, 6),
        "pool/avg-3x3": lambda: w.pool("avg", [n(192), 35, 35, 288], 3, 1, 1),
        "pool/avg-rgb-4x4": lambda: w.pool("avg", [n(20), 1080, 1920, 3], 4, 4, 0),
        "pool/avg-i8-3x3": lambda: w.pool("avg", [n(640), 56, 56, 128], 3, 1, 1, i8),
        "pool/max-i8-3x3-s2": lambda: w.pool("max", [n(512), 112, 112, 64], 3, 2, 1, i8),
        "resize/bilinear-x2": lambda: w.resize("BILINEAR", [n(25), 128, 128, 64], 2, 1),
        "resize/bilinear-rgb-up": lambda: w.resize("BILINEAR", [n(16), 720, 1280, 3], 3, 2),
        "resize/bilinear-rgb-down": lambda: w.resize("BILINEAR", [n(20), 1080, 1920, 3], 1, 3),
        "resize/nearest-x2": lambda: w.resize("NEAREST_NEIGHBOR", [n(32), 80, 80, 128], 2, 1),
        "sparse/spmv-stencil": lambda: w.spmv(w.stencil(round(136 / shrink ** (1 / 3)))),
        "sparse/spmv-graph": lambda: w.spmv(w.graph(22 - halvings)),
        "sparse/row-sum": lambda: w.row_sum(w.graph(22 - halvings)),
        "sparse/spmm-32": lambda: w.spmm(w.graph(21 - halvings), 32),
        "fused/sum-rows": lambda: w.reduce_sum([n(131072), 1024], 1),
        "fused/sum-columns": lambda: w.reduce_sum([n(131072), 1024], 0),
        "fused/argmax": lambda: w.argmax([n(6_400_000), 21]),
        "fused/rescale": lambda: w.rescale([n(420_000), 256]),
        "fused/softmax": lambda: w.softmax([n(131072), 512]),
        "fused/gated": lambda: w.gated([n(45056), 1024]),
        "dense/matmul": lambda: w.matmul(n(4096), 4096, 4096),
        "dense/matmul-skinny": lambda: w.matmul(8, n(8192), 16384),
        "dense/conv-3x3": lambda: networks.conv([n(32), 56, 56, 128], 128),
        "network/resnet18": networks.resnet18,
        "network/mobilenet-v2": networks.mobilenet_v2,
    }


@dataclass
class Times:
    """Milliseconds for one call."""

    tensel: float
    pytorch: float | None
    copy: float  # of as many bytes as the inputs and the result hold


def torch_ms(call: Callable[[], object]) -> float:
    def batch() -> float:
        start = time.perf_counter()
        for _ in range(QUEUED_CALLS):
            call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start) / QUEUED_CALLS

    batch()
    return statistics.median(batch() for _ in range(BATCHES))


def arrays_of(value: Tensor) -> list[Tensor]:
    return [value.values(), value.col_indices(), value.crow_indices()] if value.is_sparse_csr else [value]


def save(value: Tensor, stem: Path) -> Path:
    arrays = tuple(array.cpu().numpy() for array in arrays_of(value))
    if not value.is_sparse_csr:
        np.save(path := stem.with_suffix(".npy"), arrays[0])
    else:
        scipy.sparse.save_npz(
            path := stem.with_suffix(".npz"), scipy.sparse.csr_array(arrays, value.shape), False
        )
    return path


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(" ".join(done.stderr.split())[:300])
    return done.stdout


def measure(work: w.Workload, tensel: Path, device: str, folder: Path) -> Times:
    (program := folder / "program.mlir").write_text(work.mlir)
    arguments: list[object] = [program, "--device", device]
    for index, value in enumerate(work.inputs):
        arguments += ["--input", save(value, folder / f"in{index}")]
    output_of(tensel, "run", *arguments, "--output", folder / "out.npy")
    got, expected = (
        torch.as_tensor(np.load(folder / "out.npy"), device=PEER_DEVICE),
        work.function(*work.inputs).double(),
    )
    if (
        got.shape != expected.shape
        or not (got - expected).abs().max() <= work.tolerance * expected.abs().max()
    ):
        raise RuntimeError("wrong result")
    report = json.loads(output_of(tensel, "bench", *arguments, "--runs", BATCHES, "--json"))
    moved = sum(array.nbytes for value in [*work.inputs, got] for array in arrays_of(value))
    source, target = (torch.rand(moved // 8, device=PEER_DEVICE) for _ in range(2))
    pytorch = torch_ms(lambda: work.function(*work.inputs)) if work.has_peer else None
    return Times(report["median_ms"], pytorch, torch_ms(lambda: target.copy_(source)))


def row(name: str, times: Times) -> str:
    peer = f"{times.pytorch:.3f} | {times.pytorch / times.tensel:.2f}" if times.pytorch else " | "
    share = "" if re.match("network|dense/(?!matmul-skinny)", name) else f"{times.copy / times.tensel:.0%}"
    return f"| {name} | {times.tensel:.3f} | {peer} | {share} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "match", nargs="?", default="", help="only the workloads whose name matches this regex"
    )
    parser.add_argument("--tensel", type=Path, default=Path("target/release/tensel"))
    parser.add_argument("--device", default="gpu", help="as `tensel --device` takes it")
    parser.add_argument("--conformance", type=Path, help="a runner of conformance suites, to run first")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this, to rehearse")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)

    failures = 0
    if options.conformance:
        suites = [sys.executable, options.conformance, "--tensel", options.tensel]
        devices = ["--device", options.device, "--device", "gpu:baseline"]
        failures += subprocess.run(suites + devices, check=False).returncode != 0

    peer = (
        torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU, so this is only a rehearsal"
    )
    print(output_of(options.tensel, "devices"), f"PyTorch {torch.__version__} on {peer}\n", sep="\n")
    print(
        "| Workload | tensel, ms | PyTorch, ms | Speed-up | Share of a copy's bandwidth |\n| --- |"
        + " ---: |" * 4
    )
    speedups: dict[str, list[float]] = {}
    for name, build in catalogue(options.shrink).items():
        if not re.search(options.match, name):
            continue
        torch.manual_seed(0)
        with PEER_DEVICE:  # only here, since a default device slows every call to PyTorch
            work = build()
        with tempfile.TemporaryDirectory() as folder:
            try:
                times = measure(work, options.tensel, options.device, Path(folder))
            except RuntimeError as error:
                print(f"| {name} | failed: {error} | | | |", flush=True)
                failures += 1
                continue
        print(row(name, times), flush=True)
        if times.pytorch:
            speedups.setdefault(name.split("/")[0], []).append(times.pytorch / times.tensel)
    for group, ratios in speedups.items():
        print(f"| **{group}**, geometric mean | | | {statistics.geometric_mean(ratios):.2f} | |")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
