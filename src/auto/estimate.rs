//! The decision between the CPU and a GPU: a pure function of a job and of the adapters' descriptions.
//!
//! The speeds are round figures for a modest device of each class. They only have to tell jobs apart that
//! differ by orders of magnitude: where the estimates are close, either choice is good.

use std::time::Duration;

use tensel_core::plan::Rehearsal;
use tensel_core::scalar::ScalarType;
use tensel_runtime_gpu::{AdapterClass, AdapterDescription};

use crate::Reason;

/// What a call does, whatever the device.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Work {
    dispatches: usize,
    bytes: usize,
    operations: usize,
    f64_operations: usize,
    waits: usize,
    constant_bytes: usize,
    pub result_bytes: usize,
    uses_console: bool,
}

/// A call, and what it would take to move it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Job {
    pub work: Work,
    /// The bytes that must be transferred if it runs on the CPU, and if it runs on the GPU.
    pub moved: [usize; 2],
    /// The calls that would share the cost of loading the function on the GPU, or `None` if that is paid.
    pub sharing_setup: Option<u64>,
    pub cpu_threads: usize,
}

/// In bytes, operations and seconds.
struct Speed {
    memory: f64,
    operations: f64,
    f64_operations: f64,
    launch: f64,
    wait: f64,
    transfer: f64,
}

const DISCRETE: Speed = Speed {
    memory: 300e9,
    operations: 4e12,
    f64_operations: 40e9,
    launch: 8e-6,
    wait: 100e-6,
    transfer: 6e9,
};
const INTEGRATED: Speed = Speed {
    memory: 60e9,
    operations: 0.8e12,
    f64_operations: 8e9,
    launch: 12e-6,
    wait: 200e-6,
    transfer: 6e9,
};
const OPENING_SECONDS: f64 = 0.2;
const SHADER_SECONDS: f64 = 0.02;

impl Speed {
    fn of_cpu(threads: usize) -> Self {
        let (memory, operations) = (20e9 * threads.min(3) as f64, 80e9 * threads as f64);
        Self { memory, operations, f64_operations: operations / 4.0, launch: 0.5e-6, wait: 0.0, ..DISCRETE }
    }

    fn seconds(&self, work: &Work, moved: usize) -> f64 {
        work.bytes as f64 / self.memory
            + work.operations as f64 / self.operations
            + work.f64_operations as f64 / self.f64_operations
            + work.dispatches as f64 * self.launch
            + (work.waits + usize::from(moved > 0)) as f64 * self.wait
            + moved as f64 / self.transfer
    }
}

impl Work {
    pub fn new(rehearsal: &Rehearsal) -> Self {
        let &Rehearsal { dispatches, waits, constant_bytes, result_bytes, uses_console, .. } = rehearsal;
        let mut work =
            Self { dispatches, waits, constant_bytes, result_bytes, uses_console, ..Self::default() };
        for (_, kernel) in &rehearsal.kernels[rehearsal.kernels_at_load..] {
            let is_f64 = kernel.operands.iter().any(|operand| operand.ty == ScalarType::F64);
            let operations = if is_f64 { &mut work.f64_operations } else { &mut work.operations };
            *operations = operations.saturating_add(crate::profile::operations(kernel));
            work.bytes += crate::profile::bytes(kernel);
        }
        work
    }
}

impl Job {
    fn times(&self, gpu: &Speed) -> [Duration; 2] {
        let setup = self.sharing_setup.map_or(0.0, |calls| {
            let (shaders, constants) = (self.work.dispatches as f64, self.work.constant_bytes as f64);
            (OPENING_SECONDS + shaders * SHADER_SECONDS + constants / gpu.transfer) / calls as f64
        });
        let cpu = Speed::of_cpu(self.cpu_threads).seconds(&self.work, self.moved[0]);
        [cpu, gpu.seconds(&self.work, self.moved[1]) + setup].map(Duration::from_secs_f64)
    }

    /// Why it stays on the CPU whatever the adapters are, if it does. Finding them takes a while.
    pub fn reason_not_to_look(&self) -> Option<Reason> {
        let [cpu, gpu] = self.times(&DISCRETE);
        if self.work.uses_console { Some(Reason::UsesConsole) } else { (cpu <= gpu).then_some(Reason::Small) }
    }

    /// Whether it goes to the [`hardware`] among `adapters`, and why.
    pub fn choose(&self, adapters: &[AdapterDescription]) -> (bool, Reason) {
        let [cpu, gpu] = match hardware(adapters).map(|adapter| adapter.class) {
            None => return (false, Reason::NoGpu),
            Some(_) if self.work.uses_console => return (false, Reason::UsesConsole),
            Some(AdapterClass::Discrete) => self.times(&DISCRETE),
            Some(_) => self.times(&INTEGRATED),
        };
        (gpu < cpu, Reason::Estimate { cpu, gpu })
    }
}

/// The best of `adapters` that is not a software one.
pub(super) fn hardware(adapters: &[AdapterDescription]) -> Option<&AdapterDescription> {
    adapters.iter().find(|adapter| adapter.class != AdapterClass::Software)
}

#[cfg(test)]
mod tests {
    use AdapterClass::{Discrete, Integrated, Software};

    use super::*;

    const MB: usize = 1 << 20;

    /// A call on host data, of a function that the GPU has loaded.
    fn job(dispatches: usize, bytes: usize, operations: usize, transferred: usize) -> Job {
        let work = Work { dispatches, bytes, operations, ..Work::default() };
        Job { work, moved: [0, transferred], sharing_setup: None, cpu_threads: 8 }
    }

    /// Whether it goes to a discrete, an integrated and a software adapter.
    fn goes(job: Job) -> [bool; 3] {
        [Discrete, Integrated, Software].map(|class| {
            let adapter =
                |class| AdapterDescription { name: "a".into(), backend: crate::wgpu::Backend::Vulkan, class };
            let (goes, _) = job.choose(&[adapter(class), adapter(Software)]);
            assert!(!goes || job.reason_not_to_look().is_none());
            goes
        })
    }

    #[test]
    fn a_small_job_stays_on_the_cpu_without_a_look_at_the_adapters() {
        let small = job(2, 4096, 1024, 4096);
        assert_eq!(goes(small), [false; 3]);
        assert!(matches!(small.reason_not_to_look(), Some(Reason::Small)));
    }

    #[test]
    fn a_job_that_is_bound_by_memory_runs_where_its_inputs_are() {
        let elementwise = job(1, 512 * MB, 64 * MB, 512 * MB);
        assert_eq!(goes(elementwise), [false; 3]);
        assert_eq!(goes(Job { moved: [256 * MB, 0], ..elementwise }), [true, true, false]);
    }

    #[test]
    fn a_large_product_goes_to_any_hardware_unless_it_is_in_f64_or_prints() {
        let product = job(1, 768 * MB, 1 << 40, 768 * MB);
        assert_eq!(goes(product), [true, true, false]);
        assert!(matches!(product.choose(&[]), (false, Reason::NoGpu)));
        let in_f64 = Work { operations: 0, f64_operations: 1 << 40, ..product.work };
        for work in [in_f64, Work { uses_console: true, ..product.work }] {
            assert_eq!(goes(Job { work, ..product }), [false; 3]);
        }
    }

    #[test]
    fn a_network_moves_once_enough_calls_share_its_setup() {
        let network = job(25, 70 * MB, 3_600_000_000, MB);
        assert_eq!(goes(Job { sharing_setup: Some(1), ..network }), [false; 3]);
        assert_eq!(goes(Job { sharing_setup: Some(200), ..network }), [true, false, false]);
        assert_eq!(goes(Job { work: Work { waits: 500, ..network.work }, ..network }), [false; 3]);
    }
}
