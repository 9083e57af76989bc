//! Shaders of every kind are valid WGSL, and pass through naga's back ends for Vulkan, Metal and DX12.
//!
//! Those that a browser could be given are left in `target/tmp/shaders`, for `tint.mjs`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

mod cases;

use std::path::Path;

use fastrand::Rng;
use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use tensel_codegen_wgsl::{AdapterClass, Step, Target, generate};

fn compile(wgsl: &str, capabilities: Capabilities) {
    let module =
        naga::front::wgsl::parse_str(wgsl).unwrap_or_else(|error| panic!("{}", error.emit_to_string(wgsl)));
    let validated = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = validated.unwrap_or_else(|error| panic!("{}", error.emit_to_string(wgsl)));

    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)
        .unwrap();
    let options = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, translated) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
    assert!(translated.entry_point_names.iter().all(Result::is_ok));
    let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
    let translated =
        hlsl::Writer::new(String::new(), &options, &Default::default()).write(&module, &info, None).unwrap();
    assert!(translated.entry_point_names.iter().all(Result::is_ok));
}

fn keep_for_tint(name: &str, wgsl: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shaders");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(format!("{name}.wgsl")), wgsl).unwrap();
}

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
    let baseline = Target::baseline(AdapterClass::Discrete);
    let full = Target { subgroup_size: 32, has_i64: true, ..baseline.clone() };
    let paged = Target { binding_bytes: 64 << 10, ..Target::baseline(AdapterClass::Software) };
    let optional = Capabilities::SUBGROUP | Capabilities::SHADER_INT64;
    let targets = [(baseline, Capabilities::empty()), (full, optional), (paged, Capabilities::empty())];
    for (kind, case) in cases::KINDS {
        for (seed, (target, capabilities)) in (0..24).zip(targets.iter().cycle()) {
            let mut kernel = case(&mut Rng::with_seed(seed)).kernel;
            kernel.dynamic = seed % 5 == 4;
            for step in generate(&kernel, target).unwrap().steps {
                let Step::Dispatch(dispatch) = step else { continue };
                assert!(dispatch.bindings.len() <= target.storage_bindings, "{kind} with seed {seed}");
                assert!(dispatch.bindings.iter().all(|binding| binding.bytes.len() <= target.binding_bytes));
                compile(&dispatch.wgsl, *capabilities);
            }
            let browser = Target { declares_subgroups: true, has_i64: false, ..target.clone() };
            for (index, step) in generate(&kernel, &browser).unwrap().steps.iter().enumerate().take(4) {
                if let Step::Dispatch(dispatch) = step {
                    keep_for_tint(&format!("{kind}-{seed}-{index}"), &dispatch.wgsl);
                }
            }
        }
    }
}
