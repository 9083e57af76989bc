//! Shaders of every kind are valid WGSL, and pass through naga's back ends for Vulkan, Metal and DX12.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

mod cases;
mod compilers;

use std::path::Path;

use compilers::{compile, compile_kernel, hardware_targets, keep_for_tint};
use fastrand::Rng;
use naga::valid::Capabilities;
use tensel_codegen_wgsl::{AdapterClass, Target};

#[test]
fn the_whole_library_compiles() {
    let mut wgsl = String::from("const WORKGROUP_SIZE = 64u;\n");
    for name in ["i32", "i64", "f32", "f64", "convert", "transcendental_f32", "transcendental_f64", "blocks"]
    {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/library/{name}.wgsl"));
        wgsl += &std::fs::read_to_string(path).unwrap();
    }
    compile(&wgsl, Capabilities::empty());
    keep_for_tint("library", &wgsl);
}

#[test]
fn every_kind_compiles_within_the_limits() {
    let [baseline, full] = hardware_targets();
    let targets =
        [baseline, full, Target { binding_bytes: 64 << 10, ..Target::baseline(AdapterClass::Software) }];
    for (kind, case) in cases::KINDS {
        for (seed, target) in (0..24).zip(targets.iter().cycle()) {
            let mut kernel = case(&mut Rng::with_seed(seed)).kernel;
            kernel.dynamic = seed % 5 == 4;
            compile_kernel(&format!("{kind}-{seed}"), &kernel, target, 4);
        }
    }
}
