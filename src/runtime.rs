//! Where functions are loaded.

use std::fmt;
use std::sync::Arc;

use tensel_core::Result;
use tensel_core::host::{HostValue, Split};
use tensel_core::mlir::Type;

#[cfg(feature = "gpu")]
use crate::auto::SpareGpu;
#[cfg(feature = "gpu")]
use crate::backend::AnyBackend;
use crate::open::OpenDevice;
use crate::{Device, DeviceValue, Function, Program, block_on};

/// An open device, or for [`Device::Auto`] the CPU and a GPU that is opened once a call gains from it.
/// Clones share it, and any thread may use one. It displays as a description of its device.
///
#[doc = crate::example!("println!(\"{}\", Runtime::new(&Device::Auto)?);")]
#[derive(Clone)]
pub struct Runtime {
    pub(crate) home: Arc<OpenDevice>,
    #[cfg(feature = "gpu")]
    pub(crate) spare: Option<Arc<SpareGpu>>,
}

impl Runtime {
    /// Opens a device.
    ///
    #[doc = crate::example!("assert!(Runtime::new(&Device::GpuNamed(\"no such card\".into())).is_err());")]
    pub fn new(device: &Device) -> Result<Self> {
        block_on(Self::new_async(device))
    }

    /// [`Self::new`], without blocking.
    ///
    #[doc = crate::example!(async "let runtime = Runtime::new_async(&Device::Reference).await?;")]
    pub async fn new_async(device: &Device) -> Result<Self> {
        let device = device.or_from_environment()?;
        let home = OpenDevice::new(device.open().await?);
        Ok(Self {
            #[cfg(feature = "gpu")]
            spare: (device == Device::Auto && !home.is_gpu).then(|| {
                Arc::new(SpareGpu::beside(std::thread::available_parallelism().map_or(1, usize::from)))
            }),
            home,
        })
    }

    /// Runs on an application's own device, with whatever features and limits that has.
    ///
    /// tensel sets no error handler on it, and polls it only inside a method that blocks. An `_async`
    /// method that waits for the device completes once the application polls.
    ///
    #[doc = crate::example!(wgpu "
let runtime = Runtime::from_wgpu(device.clone(), queue.clone());
let doubled = runtime.load(&program, None)?.call(&inputs)?;
assert_eq!(doubled[0].to_dense()?.as_slice::<i32>()?, [2, 4, 6]);
")]
    #[cfg(feature = "gpu")]
    pub fn from_wgpu(device: crate::wgpu::Device, queue: crate::wgpu::Queue) -> Self {
        let gpu = tensel_runtime_gpu::Gpu::from_device(device, queue);
        Self { home: OpenDevice::new(AnyBackend::Gpu(gpu)), spare: None }
    }

    /// Whether all kernels run as shaders. For [`Device::Auto`], see [`Function::choice`].
    ///
    #[doc = crate::example!("assert!(!Runtime::new(&Device::Reference)?.is_gpu());")]
    pub fn is_gpu(&self) -> bool {
        self.home.is_gpu
    }

    /// How many compute pipelines have been made on this device.
    ///
    #[doc = crate::example!("assert_eq!(runtime.pipeline_count(), 0);")]
    pub fn pipeline_count(&self) -> usize {
        #[cfg(feature = "gpu")]
        if let Some(AnyBackend::Gpu(gpu)) = self.open_gpu().map(|gpu| gpu.stream()) {
            return gpu.pipeline_count();
        }
        0
    }

    #[cfg(feature = "gpu")]
    fn open_gpu(&self) -> Option<Arc<OpenDevice>> {
        self.spare.as_ref().map_or_else(|| Some(Arc::clone(&self.home)), |spare| spare.if_open())
    }

    /// Compiles a function of `program`, and puts its constants on the device.
    ///
    #[doc = crate::example!("let double = runtime.load(&program, Some(\"double\"))?;")]
    pub fn load(&self, program: &Program, function: Option<&str>) -> Result<Function> {
        block_on(self.load_async(program, function))
    }

    /// [`Self::load`], without blocking.
    ///
    #[doc = crate::example!(async "let double = runtime.load_async(&program, None).await?;")]
    pub async fn load_async(&self, program: &Program, function: Option<&str>) -> Result<Function> {
        Function::load(self, program, function).await
    }

    /// `program` as this device would compile it, for [`Program::plan`] and its kin.
    ///
    #[doc = crate::example!("assert_eq!(runtime.specialize(&program).stats(None, &inputs)?.dispatches, 1);")]
    pub fn specialize(&self, program: &Program) -> Program {
        self.home.specialize(program)
    }

    /// Copies `value` to the device, as a `ty`. A sparse type may have any encoding.
    ///
    #[doc = crate::example!("
let [argument_types, _] = program.signature(None)?;
let results = double.run(vec![runtime.upload(&inputs[0], &argument_types[0])?])?;
")]
    pub fn upload(&self, value: &HostValue, ty: &Type) -> Result<DeviceValue> {
        self.home.upload(&Split::new(value.into(), ty)?, ty)
    }

    /// The WGSL that this device would run for a call with `inputs`: pairs of a name and a shader.
    ///
    #[doc = crate::example!(wgpu "
let shaders = Runtime::from_wgpu(device, queue).shaders(&program, None, &inputs)?;
assert!(shaders[0].1.contains(\"@compute\"));
")]
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables, reason = "only a GPU has shaders"))]
    pub fn shaders(
        &self,
        program: &Program,
        function: Option<&str>,
        inputs: &[HostValue],
    ) -> Result<Vec<(String, String)>> {
        #[cfg(feature = "gpu")]
        {
            let device =
                self.spare.as_ref().map_or_else(|| Ok(self.home.clone()), |spare| block_on(spare.open()))?;
            if let AnyBackend::Gpu(gpu) = device.stream() {
                let kernels = device.specialize(program).rehearse(function, inputs)?.kernels;
                let shaders = kernels.iter().map(|(label, kernel)| gpu.shaders(kernel, label));
                return Ok(shaders.collect::<Result<Vec<_>>>()?.concat());
            }
        }
        tensel_core::bail!(Input, "{self} runs its kernels without shaders")
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.home.description)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runtime({self})")
    }
}
