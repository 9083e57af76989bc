//! A function that is ready to call.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensel_core::Result;
use tensel_core::backend::Backend;
use tensel_core::host::{HostValue, part_counts};
use tensel_core::mlir::Type;
use tensel_core::plan::{Executor, Loaded, Parts};

use crate::backend::{AnyBackend, AnyBuffer};
use crate::console::ProcessConsole;
use crate::profile::{KernelProfile, profile};
use crate::program::{about_argument, check_count, shapes};
use crate::{DeviceValue, Program, Runtime, block_on};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A compiled function with its constants on a device. Several threads may call it at once.
pub struct Function {
    pub(crate) runtime: Runtime,
    program: Program,
    name: Option<String>,
    /// The one compilation, unless an argument is a shape or has no rank.
    only: Option<Arc<Variant>>,
    /// Otherwise, one for each list of argument types met so far.
    variants: Mutex<Vec<(Vec<Type>, Arc<Variant>)>>,
}

pub(crate) struct Variant {
    pub loaded: Loaded<AnyBuffer>,
    /// The scalars and buffers of each result.
    result_counts: Vec<[usize; 2]>,
    /// One for each call that has been in progress at the same time.
    idle: Mutex<Vec<Executor<AnyBackend>>>,
}

impl Function {
    pub(crate) async fn load(runtime: Runtime, program: Program, name: Option<&str>) -> Result<Self> {
        let mut function =
            Self { runtime, program, name: name.map(Into::into), only: None, variants: Mutex::default() };
        let declared = &function.program.signature(name)?[0];
        if !declared.iter().any(|ty| function.program.needs_length(ty)) {
            function.only = Some(function.compile(declared).await?);
        }
        Ok(function)
    }

    async fn compile(&self, arguments: &[Type]) -> Result<Arc<Variant>> {
        let plan = Arc::new(self.program.compile(self.name.as_deref(), arguments)?);
        let result_counts = plan.signature()[1].iter().map(part_counts).collect::<Result<_>>()?;
        let loaded = Loaded::new(plan, self.runtime.stream(), &mut ProcessConsole).await?;
        Ok(Arc::new(Variant { loaded, result_counts, idle: Mutex::default() }))
    }

    pub(crate) async fn variant(&self, shapes: impl FnOnce() -> Vec<Vec<usize>>) -> Result<Arc<Variant>> {
        if let Some(only) = &self.only {
            return Ok(Arc::clone(only));
        }
        let (name, shapes) = (self.name.as_deref(), shapes());
        check_count(self.program.signature(name)?[0].len(), shapes.len())?;
        let types = self.program.argument_types(name, &shapes)?;
        if let Some((_, known)) = lock(&self.variants).iter().find(|(known, _)| *known == types) {
            return Ok(Arc::clone(known));
        }
        let variant = self.compile(&types).await?;
        lock(&self.variants).push((types, Arc::clone(&variant)));
        Ok(variant)
    }

    /// Calls it with values on the host, and waits for its results.
    pub fn call(&self, inputs: &[HostValue]) -> Result<Vec<HostValue>> {
        block_on(self.call_async(inputs))
    }

    /// [`Self::call`], without blocking.
    pub async fn call_async(&self, inputs: &[HostValue]) -> Result<Vec<HostValue>> {
        let mut results = Vec::new();
        for result in self.run_async(self.upload_async(inputs).await?).await? {
            results.push(result.download_async().await?);
        }
        Ok(results)
    }

    /// Copies `inputs` to the device, as its arguments.
    pub fn upload(&self, inputs: &[HostValue]) -> Result<Vec<DeviceValue>> {
        block_on(self.upload_async(inputs))
    }

    /// [`Self::upload`], without blocking.
    pub async fn upload_async(&self, inputs: &[HostValue]) -> Result<Vec<DeviceValue>> {
        let variant = self.variant(|| shapes(inputs)).await?;
        let types = &variant.loaded.plan().signature()[0];
        check_count(types.len(), inputs.len())?;
        let upload = |(place, (input, ty))| {
            self.runtime.upload(input, ty).map_err(|error| about_argument(place, error))
        };
        inputs.iter().zip(types).enumerate().map(upload).collect()
    }

    /// Calls it with values on its device, and leaves the results there. A GPU may still be working when
    /// this returns.
    ///
    /// An argument's memory may be reused, unless a clone of it is kept.
    pub fn run(&self, arguments: Vec<DeviceValue>) -> Result<Vec<DeviceValue>> {
        block_on(self.run_async(arguments))
    }

    /// [`Self::run`], without blocking.
    pub async fn run_async(&self, arguments: Vec<DeviceValue>) -> Result<Vec<DeviceValue>> {
        let (variant, parts) = self.take_apart(arguments).await?;
        let result_types = &variant.loaded.plan().signature()[1];
        let mut executor = self.executor(&variant);
        let mut results = executor.call(parts, &mut ProcessConsole).await?;
        lock(&variant.idle).push(executor);
        let result = |(ty, &[scalars, buffers]): (&Type, &[usize; 2])| {
            let parts = Parts {
                scalars: results.scalars.drain(..scalars).collect(),
                buffers: results.buffers.drain(..buffers).collect(),
            };
            DeviceValue { runtime: self.runtime.clone(), ty: ty.clone(), parts }
        };
        Ok(result_types.iter().zip(&variant.result_counts).map(result).collect())
    }

    /// Calls it several times, and gives each kernel's quickest time.
    pub fn profile(&self, arguments: Vec<DeviceValue>) -> Result<Vec<KernelProfile>> {
        let (variant, parts) = block_on(self.take_apart(arguments))?;
        block_on(profile(&variant.loaded, self.runtime.stream(), &parts))
    }

    async fn take_apart(&self, arguments: Vec<DeviceValue>) -> Result<(Arc<Variant>, Parts<AnyBuffer>)> {
        let variant = self.variant(|| arguments.iter().map(DeviceValue::shape).collect()).await?;
        let argument_types = &variant.loaded.plan().signature()[0];
        check_count(argument_types.len(), arguments.len())?;
        let mut parts = Parts::default();
        for (place, (argument, ty)) in arguments.into_iter().zip(argument_types).enumerate() {
            argument.pass(&self.runtime, ty, &mut parts).map_err(|error| about_argument(place, error))?;
        }
        Ok((variant, parts))
    }

    fn executor(&self, variant: &Variant) -> Executor<AnyBackend> {
        let idle = lock(&variant.idle).pop();
        idle.unwrap_or_else(|| Executor::new(&variant.loaded, self.runtime.stream()))
    }

    /// Waits until the device has done the calls that have returned.
    pub fn wait(&self) -> Result<()> {
        block_on(self.wait_async())
    }

    /// [`Self::wait`], without blocking.
    pub async fn wait_async(&self) -> Result<()> {
        let variants: Vec<_> = self
            .only
            .iter()
            .cloned()
            .chain(lock(&self.variants).iter().map(|(_, variant)| Arc::clone(variant)))
            .collect();
        for variant in variants {
            let executors = std::mem::take(&mut *lock(&variant.idle));
            for mut executor in executors {
                executor.backend().finish().await?;
                lock(&variant.idle).push(executor);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("name", &self.name)
            .field("runtime", &self.runtime)
            .finish_non_exhaustive()
    }
}
