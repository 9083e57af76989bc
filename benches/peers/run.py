#!/usr/bin/env python3
"""Time `tensel` beside its peers on the same work, after checking its result. See docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

# Peers allocate their results: keep freed memory in the process, so that none pays for page faults.
FAIR_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
if not FAIR_MALLOC.items() <= os.environ.items():
    os.execve(sys.executable, [sys.executable, "-B", *sys.argv], os.environ | FAIR_MALLOC)

import numpy as np
import scipy.io
import scipy.sparse as sp
import torch

import peers
import wide
from workloads import Workload, catalogue


def time_tensel(work: Workload, folder: Path, options: argparse.Namespace) -> float:
    arguments = [folder / "program.mlir", "--device", options.device]
    for path in peers.save_inputs(work, folder):
        arguments += ["--input", path]
    sparse = sp.issparse(work.expected)
    result = folder / ("out.mtx" if sparse else "out.npy")
    peers.output_of([options.tensel, "run", *arguments, "--output", result])
    got = sp.csr_array(scipy.io.mmread(result)) if sparse else np.load(result)
    want = work.expected.astype(np.float64)
    if got.shape != want.shape or not (abs(got - want) - work.bound).max() <= 0:
        raise RuntimeError("wrong result")
    ms = json.loads(peers.output_of([options.tensel, "bench", *arguments, "--json"]))["median_ms"]
    if not ms > 0:
        raise RuntimeError(f"reported {ms} ms")
    return ms


def time_library(work: Workload, folder: Path) -> float:
    files = [folder / "program.mlir", *peers.save_inputs(work, folder)]
    return float(peers.output_of(["cargo", "bench", "--quiet", "--bench", "call", "--", *files]))


def measure(work: Workload, options: argparse.Namespace) -> tuple[dict[str, float], dict[str, str]]:
    on_cpu = options.device == "cpu"
    timers = {n: t for n, t in (peers.ON_CPU if on_cpu else peers.ON_GPU).items() if n not in options.skip}
    timers["copy"] = lambda work, _: peers.copy_floor(work, "cuda" if "torch-cuda" in timers else "cpu")
    if "tensel" not in options.skip:
        timers["tensel"] = lambda work, folder: time_tensel(work, folder, options)
    if options.library:
        timers["library"] = time_library
    times, failures = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "program.mlir").write_text(work.mlir)
        for name, timer in timers.items():
            try:
                if ms := timer(work, Path(scratch)):
                    times[name] = ms
                    time.sleep(0.25)  # let this one's threads stop spinning
            except (ImportError, FileNotFoundError) as error:  # a missing rival would flatter us
                sys.exit(f"{name} is not installed ({error}): install it, or leave it out with --skip")
            except Exception as error:  # noqa: BLE001 - each peer fails in its own way
                failures[name] = str(error)[:160]
    return times, failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("match", nargs="?", default="", help="only workloads whose name matches this regex")
    parser.add_argument("--tensel", default="target/release/tensel")
    parser.add_argument("--device", default="cpu", help="cpu, gpu or an adapter's name")
    parser.add_argument("--seed", type=int, default=0, help="any but 0 draws other sizes")
    parser.add_argument("--models", type=Path, help="a folder written by ../models/export.py")
    parser.add_argument(
        "--wide",
        type=float,
        metavar="SCALE",
        help="time the workloads of wide.py, at this many times their size",
    )
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out, or tensel")
    parser.add_argument("--library", action="store_true", help="also time calls on plain vectors, on the CPU")
    parser.add_argument("--json", type=Path, help="also write every time here")
    parser.add_argument("--at-least", type=float, help="fail if the geometric mean of the speed-ups is lower")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(peers.THREADS)

    if options.wide:
        workloads = wide.catalogue(options.seed, options.wide)
    else:
        workloads = catalogue(options.seed, options.models)
    table, speedups, broken = {}, defaultdict(list), 0
    for name, build in workloads:
        if not re.search(options.match, name):
            continue
        times, failures = measure(build(), options)
        table[name] = {"ms": times, "failed": failures}
        line = f"{name:28} " + "  ".join(f"{peer} {ms:.4g}" for peer, ms in times.items())
        rivals = {peer: ms for peer, ms in times.items() if peer not in ("tensel", "library", "copy")}
        if "tensel" in times and rivals:
            best = min(rivals, key=rivals.__getitem__)
            speedups[name.split("/")[0]].append(speedup := rivals[best] / times["tensel"])
            line += f"  => {speedup:.2f}x {best}"
        print(line, *(f"    {peer} failed: {why}" for peer, why in failures.items()), sep="\n", flush=True)
        broken += "tensel" in failures
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    for group, ratios in speedups.items():
        print(f"{group:12} geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    ratios = [ratio for group in speedups.values() for ratio in group]
    overall = statistics.geometric_mean(ratios) if ratios else 0.0
    if "tensel" not in options.skip:
        print(f"{overall:.2f}x the fastest peer over {len(ratios)} workloads, {broken} not run or wrong")
    return int(broken > 0 or overall < (options.at_least or 0))


if __name__ == "__main__":
    sys.exit(main())
