//! The GPU of an automatic runtime, which is looked for and opened only when a call would gain from it.

use std::sync::{Arc, OnceLock};

use tensel_core::{Error, Result, error};
use tensel_runtime_gpu::{AdapterDescription, Gpu, Profile};

use super::estimate::hardware;
use crate::backend::AnyBackend;
use crate::open::OpenDevice;

pub(crate) struct SpareGpu {
    pub(super) cpu_threads: usize,
    pub(super) adapters: OnceLock<Vec<AdapterDescription>>,
    pub(super) device: OnceLock<Arc<OpenDevice>>,
    /// Why it could not be opened, or stopped working. It is not tried again.
    pub(super) failure: OnceLock<Error>,
}

impl SpareGpu {
    /// The rival of a CPU with so many threads.
    pub fn beside(cpu_threads: usize) -> Self {
        Self { cpu_threads, adapters: OnceLock::new(), device: OnceLock::new(), failure: OnceLock::new() }
    }
    pub async fn adapters(&self) -> &[AdapterDescription] {
        let found =
            if self.adapters.get().is_none() { tensel_runtime_gpu::adapters().await } else { Vec::new() };
        self.adapters.get_or_init(|| found)
    }

    pub fn if_open(&self) -> Option<Arc<OpenDevice>> {
        self.device.get().cloned()
    }

    /// If threads race to open it, all get the first one's device.
    pub async fn open(&self) -> Result<Arc<OpenDevice>> {
        if let Some(device) = self.if_open() {
            return Ok(device);
        }
        let adapter =
            hardware(self.adapters().await).ok_or_else(|| error!(Device, "there is no hardware GPU"))?;
        let gpu = Gpu::open(adapter, Profile::Full).await?;
        Ok(Arc::clone(self.device.get_or_init(|| OpenDevice::new(AnyBackend::Gpu(gpu)))))
    }
}
