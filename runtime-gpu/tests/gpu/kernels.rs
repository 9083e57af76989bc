//! Random kernels of every kind against the reference evaluator.

use fastrand::Rng;
use tensel_runtime_gpu::{AdapterClass, Gpu, Target};

use crate::cases::KINDS;
use crate::support::{check, gpus};

/// Runs a few seeds of each kind; `TENSEL_SEEDS` asks for more. `stream` picks one of the two profiles.
fn each_kind(salt: u64, stream: impl Fn(&Gpu) -> Gpu) {
    let Some(gpus) = gpus() else { return };
    let seeds = std::env::var("TENSEL_SEEDS").map_or(8, |count| count.parse().unwrap());
    let only = std::env::var("TENSEL_KIND").unwrap_or_default();
    for (kind, generate) in KINDS.into_iter().filter(|(kind, _)| kind.contains(&only)) {
        for seed in (0..seeds).map(|seed: u64| seed + 1000 * salt) {
            let mut case = generate(&mut Rng::with_seed(seed));
            case.kernel.dynamic = seed % 3 == 2;
            let gpu = stream(&gpus[seed as usize % 2]);
            let gpu = gpu.with_target(Target { traps_out_of_bounds: true, ..gpu.target().clone() });
            check(&mut [gpu], &case, &format!("{kind} with seed {seed}"));
        }
    }
}

/// A stream that picks the tile sizes of another class of device.
fn as_class(gpu: &Gpu, class: AdapterClass) -> Gpu {
    gpu.with_target(Target { class, ..gpu.target().clone() })
}

#[test]
fn with_the_sizes_for_software() {
    each_kind(1, |gpu| as_class(gpu, AdapterClass::Software));
}

#[test]
fn with_the_sizes_for_hardware() {
    each_kind(2, |gpu| as_class(gpu, AdapterClass::Discrete));
}

#[test]
fn with_few_trips_and_workgroups() {
    each_kind(3, |gpu| {
        let (loop_trips, workgroups_per_axis) = (600, 40);
        gpu.with_target(Target {
            loop_trips,
            workgroups_per_axis,
            workgroup_invocations: 64,
            ..gpu.target().clone()
        })
    });
}

#[test]
fn with_small_bindings() {
    each_kind(4, |gpu| {
        let (class, binding_bytes) = (AdapterClass::Integrated, 64 << 10);
        gpu.with_target(Target { class, binding_bytes, storage_bindings: 8, ..gpu.target().clone() })
    });
}
