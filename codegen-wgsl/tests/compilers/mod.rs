//! Passes shaders through the compilers of every back end.

use std::path::Path;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use tensel_codegen_wgsl::{AdapterClass, Step, Target, generate};
use tensel_core::kernel::Kernel;

/// Validates a shader, and translates it for Vulkan, Metal and DX12.
pub fn compile(wgsl: &str, capabilities: Capabilities) {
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

/// Leaves a shader in `target/tmp/shaders`, for `tint.mjs`.
pub fn keep_for_tint(name: &str, wgsl: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shaders");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(format!("{name}.wgsl")), wgsl).unwrap();
}

/// Compiles the shaders of `kernel` for `target`, and keeps the first few that a browser would be given.
pub fn compile_kernel(name: &str, kernel: &Kernel, target: &Target, kept: usize) {
    let dispatches = |target: &Target| {
        let steps = generate(kernel, target).unwrap().steps.into_iter();
        steps.filter_map(|step| if let Step::Dispatch(dispatch) = step { Some(dispatch) } else { None })
    };
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SUBGROUP, target.subgroup_size > 1);
    capabilities.set(Capabilities::SHADER_INT64, target.has_i64);
    for dispatch in dispatches(target) {
        assert!(dispatch.bindings.len() <= target.storage_bindings, "{name}");
        assert!(
            dispatch.bindings.iter().all(|binding| binding.bytes.len() <= target.binding_bytes),
            "{name}"
        );
        compile(&dispatch.wgsl, capabilities);
    }
    let browser = Target { declares_subgroups: true, has_i64: false, ..target.clone() };
    for (index, dispatch) in dispatches(&browser).enumerate().take(kept) {
        keep_for_tint(&format!("{name}-{index}"), &dispatch.wgsl);
    }
}

/// WebGPU's baseline, then the same with the optional features.
pub fn hardware_targets() -> [Target; 2] {
    let baseline = Target::baseline(AdapterClass::Discrete);
    [baseline.clone(), Target { subgroup_size: 32, has_i64: true, ..baseline }]
}
