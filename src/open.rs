//! One open device, and its streams.

use std::sync::Arc;

use parking_lot::Mutex;
use tensel_core::Result;
use tensel_core::backend::Backend;
use tensel_core::host::Split;
use tensel_core::mlir::Type;
use tensel_core::plan::Parts;

use crate::backend::AnyBackend;
use crate::{DeviceValue, Options, Program};

pub(crate) struct OpenDevice {
    pub description: String,
    pub is_gpu: bool,
    has_row_kernels: bool,
    /// What each new stream is cloned from.
    first: Mutex<AnyBackend>,
    /// The streams for transfers that are not in use, with their staging memory.
    idle: Mutex<Vec<AnyBackend>>,
}

impl OpenDevice {
    pub fn new(backend: AnyBackend) -> Arc<Self> {
        let (description, is_gpu, has_row_kernels) = match &backend {
            AnyBackend::Reference(_) => ("the reference evaluator".into(), false, false),
            #[cfg(feature = "cpu")]
            AnyBackend::Cpu(cpu) => (format!("CPU ({})", cpu.description()), false, true),
            #[cfg(feature = "gpu")]
            AnyBackend::Gpu(gpu) => (gpu.description().to_string(), true, false),
        };
        Arc::new(Self { description, is_gpu, has_row_kernels, first: backend.into(), idle: Mutex::default() })
    }

    pub fn stream(&self) -> AnyBackend {
        self.first.lock().clone()
    }

    /// Runs `transfer` on a stream of its own.
    pub async fn transfer<T>(&self, transfer: impl AsyncFnOnce(&mut AnyBackend) -> Result<T>) -> Result<T> {
        let mut stream = self.idle_stream();
        let value = transfer(&mut stream).await?;
        self.idle.lock().push(stream);
        Ok(value)
    }

    fn idle_stream(&self) -> AnyBackend {
        let idle = self.idle.lock().pop();
        idle.unwrap_or_else(|| self.stream())
    }

    pub fn upload(self: &Arc<Self>, value: &Split, ty: &Type) -> Result<DeviceValue> {
        let (mut stream, mut parts) = (self.idle_stream(), Parts::default());
        value.upload(&mut stream, &mut parts)?;
        stream.submit()?;
        self.idle.lock().push(stream);
        Ok(DeviceValue { device: Arc::clone(self), ty: ty.clone(), parts })
    }

    /// `program`, to be compiled for this device.
    pub fn specialize(&self, program: &Program) -> Program {
        let options = program.options();
        program
            .clone()
            .with_options(Options { row_kernels: options.row_kernels && self.has_row_kernels, ..options })
    }
}
