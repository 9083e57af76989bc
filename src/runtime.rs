//! An open device, and the tensors that live on it.

use std::fmt;
use std::sync::{Arc, Mutex};

use tensel_core::backend::Backend;
use tensel_core::host::{self, HostValue};
use tensel_core::mlir::Type;
use tensel_core::plan::Parts;
use tensel_core::{Result, ensure};

use crate::backend::{AnyBackend, AnyBuffer};
use crate::function::lock;
use crate::{Device, Function, Options, Program, block_on};

/// An open device. Clones share it, and any thread may use one.
#[derive(Clone)]
pub struct Runtime(Arc<Streams>);

struct Streams {
    /// What each new stream is cloned from.
    first: Mutex<AnyBackend>,
    /// The streams for transfers that are not in use, with their staging memory.
    idle: Mutex<Vec<AnyBackend>>,
}

/// An argument or a result on a device. Cloning one shares its memory.
#[derive(Clone)]
pub struct DeviceValue {
    pub(crate) runtime: Runtime,
    pub(crate) ty: Type,
    pub(crate) parts: Parts<AnyBuffer>,
}

impl Runtime {
    /// Opens a device.
    pub fn new(device: &Device) -> Result<Self> {
        block_on(Self::new_async(device))
    }

    /// [`Self::new`], without blocking.
    pub async fn new_async(device: &Device) -> Result<Self> {
        device.open().await.map(Self::of)
    }

    /// Runs on an application's own device, with whatever features and limits that has.
    ///
    /// tensel never polls it: a download completes only once the application does.
    #[cfg(feature = "gpu")]
    pub fn from_wgpu(device: crate::wgpu::Device, queue: crate::wgpu::Queue) -> Self {
        Self::of(AnyBackend::Gpu(tensel_runtime_gpu::Gpu::from_device(device, queue)))
    }

    fn of(backend: AnyBackend) -> Self {
        Self(Arc::new(Streams { first: Mutex::new(backend), idle: Mutex::default() }))
    }

    pub(crate) fn stream(&self) -> AnyBackend {
        lock(&self.0.first).clone()
    }

    fn transfer_stream(&self) -> AnyBackend {
        let idle = lock(&self.0.idle).pop();
        idle.unwrap_or_else(|| self.stream())
    }

    /// Whether kernels run as shaders.
    pub fn is_gpu(&self) -> bool {
        #[cfg(feature = "gpu")]
        return matches!(*lock(&self.0.first), AnyBackend::Gpu(_));
        #[cfg(not(feature = "gpu"))]
        false
    }

    /// How many compute pipelines have been made on this device.
    pub fn pipeline_count(&self) -> usize {
        match &*lock(&self.0.first) {
            #[cfg(feature = "gpu")]
            AnyBackend::Gpu(gpu) => gpu.pipeline_count(),
            _ => 0,
        }
    }

    /// Compiles a function of `program`, and puts its constants on the device.
    pub fn load(&self, program: &Program, function: Option<&str>) -> Result<Function> {
        block_on(self.load_async(program, function))
    }

    /// [`Self::load`], without blocking.
    pub async fn load_async(&self, program: &Program, function: Option<&str>) -> Result<Function> {
        Function::load(self.clone(), self.specialize(program), function).await
    }

    /// `program` as this device would compile it, for [`Program::plan`] and its kin.
    pub fn specialize(&self, program: &Program) -> Program {
        let options = program.options();
        program
            .clone()
            .with_options(Options { row_kernels: options.row_kernels && self.has_row_kernels(), ..options })
    }

    fn has_row_kernels(&self) -> bool {
        !self.is_gpu() && !matches!(*lock(&self.0.first), AnyBackend::Reference(_))
    }

    /// Copies `value` to the device, as a `ty`. A sparse type may have any encoding.
    pub fn upload(&self, value: &HostValue, ty: &Type) -> Result<DeviceValue> {
        let (mut stream, mut parts) = (self.transfer_stream(), Parts::default());
        value.upload(ty, &mut stream, &mut parts)?;
        stream.submit()?;
        lock(&self.0.idle).push(stream);
        Ok(DeviceValue { runtime: self.clone(), ty: ty.clone(), parts })
    }

    /// The WGSL that this device would run for a call with `inputs`: pairs of a name and a shader.
    pub fn shaders(
        &self,
        program: &Program,
        function: Option<&str>,
        inputs: &[HostValue],
    ) -> Result<Vec<(String, String)>> {
        let kernels = self.specialize(program).rehearse(function, inputs)?.kernels;
        match self.stream() {
            #[cfg(feature = "gpu")]
            AnyBackend::Gpu(gpu) => Ok(kernels
                .iter()
                .map(|(label, kernel)| gpu.shaders(kernel, label))
                .collect::<Result<Vec<_>>>()?
                .concat()),
            other => tensel_core::bail!(
                Input,
                "{} runs its {} kernels without shaders",
                other.description(),
                kernels.len()
            ),
        }
    }
}

/// The device, for people.
impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lock(&self.0.first).description())
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({self})")
    }
}

impl DeviceValue {
    /// Its extents.
    pub fn shape(&self) -> Vec<usize> {
        host::shape_of(&self.ty, &self.parts.scalars).unwrap_or_default()
    }

    /// Waits for it, and copies it to the host.
    pub fn download(&self) -> Result<HostValue> {
        block_on(self.download_async())
    }

    /// [`Self::download`], without blocking.
    pub async fn download_async(&self) -> Result<HostValue> {
        let mut stream = self.runtime.transfer_stream();
        let value = HostValue::download(&self.ty, &mut stream, &self.parts).await?;
        lock(&self.runtime.0.idle).push(stream);
        Ok(value)
    }

    /// Adds it to `arguments` as an `expected`, which may know other extents than its own type does.
    pub(crate) fn pass(
        mut self,
        runtime: &Runtime,
        expected: &Type,
        arguments: &mut Parts<AnyBuffer>,
    ) -> Result<()> {
        ensure!(Arc::ptr_eq(&self.runtime.0, &runtime.0), Input, "it belongs to another runtime");
        if self.ty != *expected {
            let (found, wanted, shape) =
                (host::passed_as(&self.ty)?, host::passed_as(expected)?, self.shape());
            host::check_fit(&shape, found.element, &wanted)?;
            let is_alike = found.encoding == wanted.encoding
                && self.ty.as_shaped().is_some() == expected.as_shaped().is_some();
            ensure!(is_alike, Input, "expected {expected}, found {}", self.ty);
            let dynamic = wanted.extents()?.iter().zip(shape).filter(|(extent, _)| extent.is_none());
            let own = found.extents()?.iter().filter(|extent| extent.is_none()).count();
            self.parts.scalars.splice(..own, dynamic.map(|(_, extent)| (extent as i64).into()));
        }
        arguments.scalars.append(&mut self.parts.scalars);
        arguments.buffers.append(&mut self.parts.buffers);
        Ok(())
    }
}

impl fmt::Debug for DeviceValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of shape {:?} on {}", self.ty, self.shape(), self.runtime)
    }
}
