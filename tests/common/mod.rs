//! What the whole-product tests share.

use std::io::Write;
use std::sync::LazyLock;

use tensel::{Device, Runtime};

/// The reference evaluator, then every runtime that this build and this machine have.
pub fn runtimes() -> &'static [Runtime] {
    static RUNTIMES: LazyLock<Vec<Runtime>> = LazyLock::new(|| {
        let cpu = cfg!(feature = "cpu").then_some(Device::Cpu);
        let gpus = [Device::Gpu, Device::GpuBaseline].into_iter().filter(|_| cfg!(feature = "gpu"));
        [Device::Reference].into_iter().chain(cpu).chain(gpus).filter_map(|device| open(&device)).collect()
    });
    &RUNTIMES
}

fn open(device: &Device) -> Option<Runtime> {
    let runtime = Runtime::new(device);
    if let Err(error) = &runtime {
        assert!(std::env::var_os("TENSEL_REQUIRE_GPU").is_none_or(|value| value != "1"), "{device}: {error}");
        // Not `eprintln`, which the test harness would hide.
        writeln!(std::io::stderr(), "SKIPPED on {device}: {error}").ok();
    }
    runtime.ok()
}
