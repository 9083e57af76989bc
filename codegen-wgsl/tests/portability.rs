//! Shaders of every kind are valid WGSL, and pass through naga's back ends for Vulkan, Metal and DX12.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

mod cases;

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

#[test]
fn every_kind_compiles_within_the_limits() {
    let baseline = Target::baseline(AdapterClass::Discrete);
    let full = Target { subgroup_size: 32, has_64_bit_types: true, ..baseline.clone() };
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
        }
    }
}
