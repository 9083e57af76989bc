//! A function on one device: its plans, and the executors that run them.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use tensel_core::backend::Backend;
use tensel_core::host::{self, HostValue, Split, View, ViewMut};
use tensel_core::mlir::Type;
use tensel_core::plan::{Buffer, Executor, Loaded, Parts};
use tensel_core::{Result, ensure};

use crate::backend::{AnyBackend, AnyBuffer};
use crate::console::ProcessConsole;
use crate::open::OpenDevice;
use crate::program::{about_argument, about_result, check_count};
use crate::{DeviceValue, Program};

pub(crate) struct Compiled {
    pub device: Arc<OpenDevice>,
    program: Program,
    name: Option<String>,
    /// The one compilation, unless an argument is a shape or has no rank.
    only: Option<Arc<Variant>>,
    /// Otherwise, one for each list of argument types met so far.
    variants: Mutex<Vec<(Vec<Type>, Arc<Variant>)>>,
}

/// One compilation, with its constants on the device.
pub(crate) struct Variant {
    pub device: Arc<OpenDevice>,
    pub loaded: Loaded<AnyBuffer>,
    /// The scalars and buffers of each result.
    result_counts: Vec<[usize; 2]>,
    /// One for each call that has been in progress at the same time.
    #[expect(clippy::vec_box, reason = "moving an executor takes a share of a small call")]
    idle: Mutex<Vec<Box<Executor<AnyBackend>>>>,
}

impl Compiled {
    pub async fn new(device: Arc<OpenDevice>, program: &Program, name: Option<&str>) -> Result<Self> {
        let (program, variants) = (device.specialize(program), Mutex::default());
        let mut compiled = Self { device, program, name: name.map(Into::into), only: None, variants };
        let declared = &compiled.program.signature(name)?[0];
        if !declared.iter().any(|ty| compiled.program.needs_length(ty)) {
            compiled.only = Some(compiled.compile(declared).await?);
        }
        Ok(compiled)
    }

    /// The same function on another device.
    #[cfg(feature = "gpu")]
    pub async fn copy_on(&self, device: Arc<OpenDevice>) -> Result<Self> {
        Self::new(device, &self.program, self.name.as_deref()).await
    }

    async fn compile(&self, arguments: &[Type]) -> Result<Arc<Variant>> {
        let plan = Arc::new(self.program.compile(self.name.as_deref(), arguments)?);
        let result_counts = plan.signature()[1].iter().map(host::part_counts).collect::<Result<_>>()?;
        let loaded = Loaded::new(plan, self.device.stream(), &mut ProcessConsole).await?;
        Ok(Arc::new(Variant {
            device: Arc::clone(&self.device),
            loaded,
            result_counts,
            idle: Mutex::default(),
        }))
    }

    /// The compilation for `arguments`, whose shapes are asked for only if they matter.
    pub async fn variant<T>(&self, arguments: &[T], shape: fn(&T) -> Vec<usize>) -> Result<Arc<Variant>> {
        let name = self.name.as_deref();
        if let Some(only) = &self.only {
            return check_count(only.argument_types(), arguments.len()).map(|()| Arc::clone(only));
        }
        check_count(&self.program.signature(name)?[0], arguments.len())?;
        let types = self.program.argument_types(name, &arguments.iter().map(shape).collect::<Vec<_>>())?;
        if let Some((_, known)) = self.variants.lock().iter().find(|(known, _)| *known == types) {
            return Ok(Arc::clone(known));
        }
        let variant = self.compile(&types).await?;
        self.variants.lock().push((types, Arc::clone(&variant)));
        Ok(variant)
    }

    pub async fn variant_for(&self, inputs: &[View<'_>]) -> Result<Arc<Variant>> {
        self.variant(inputs, |input| input.shape().into()).await
    }

    /// Waits until the device has done the calls that have returned.
    pub async fn wait(&self) -> Result<()> {
        let mut variants = Vec::from_iter(self.only.clone());
        variants.extend(self.variants.lock().iter().map(|(_, variant)| Arc::clone(variant)));
        for variant in variants {
            let executors = std::mem::take(&mut *variant.idle.lock());
            for mut executor in executors {
                executor.backend().finish().await?;
                variant.idle.lock().push(executor);
            }
        }
        Ok(())
    }
}

impl Variant {
    pub fn argument_types(&self) -> &[Type] {
        &self.loaded.plan().signature()[0]
    }

    pub fn result_types(&self) -> &[Type] {
        &self.loaded.plan().signature()[1]
    }

    pub fn upload(&self, inputs: &[Split]) -> Result<Vec<DeviceValue>> {
        let upload = |(place, (input, ty))| {
            self.device.upload(input, ty).map_err(|error| about_argument(place, error))
        };
        inputs.iter().zip(self.argument_types()).enumerate().map(upload).collect()
    }

    pub fn take_apart(&self, arguments: Vec<DeviceValue>) -> Result<Parts<AnyBuffer>> {
        let mut parts = Parts::default();
        for (place, (argument, ty)) in arguments.into_iter().zip(self.argument_types()).enumerate() {
            let passed = argument.check_device(&self.device).and_then(|()| argument.pass(ty, &mut parts));
            passed.map_err(|error| about_argument(place, error))?;
        }
        Ok(parts)
    }

    /// The parts of each result.
    pub fn results(&self, mut all: Parts<AnyBuffer>) -> impl Iterator<Item = (&Type, Parts<AnyBuffer>)> {
        self.result_types()
            .iter()
            .zip(&self.result_counts)
            .map(move |(ty, &counts)| (ty, all.take_first(counts)))
    }

    fn executor(&self) -> Box<Executor<AnyBackend>> {
        let idle = self.idle.lock().pop();
        idle.unwrap_or_else(|| Box::new(Executor::new(&self.loaded, self.device.stream())))
    }

    /// Calls it with values on its device, and leaves the results there.
    pub async fn run(&self, arguments: Vec<DeviceValue>) -> Result<Vec<DeviceValue>> {
        let (arguments, mut executor) = (self.take_apart(arguments)?, self.executor());
        let results = self.results(executor.call(arguments, &mut ProcessConsole).await?);
        self.idle.lock().push(executor);
        Ok(results
            .map(|(ty, parts)| DeviceValue { device: Arc::clone(&self.device), ty: ty.clone(), parts })
            .collect())
    }

    /// Calls it with values on the host. Its first results go to `outputs`, and the rest are given back.
    pub async fn call(&self, inputs: &[Split<'_>], outputs: &mut [ViewMut<'_>]) -> Result<Vec<HostValue>> {
        let (wanted, given) = (self.result_counts.len(), outputs.len());
        ensure!(given <= wanted, Input, "the function has {wanted} results, but {given} outputs were given");
        let (mut executor, mut arguments, mut loans) = (self.executor(), Parts::default(), Vec::new());
        for (place, input) in inputs.iter().enumerate() {
            arguments.scalars.extend(&input.scalars);
            for bytes in &input.arrays {
                // SAFETY: a buffer is used only until this function returns, and only read: the executor
                // writes no argument that has another holder, which `loans` is.
                let borrowed = unsafe { executor.backend().borrow(NonNull::from(&**bytes)) };
                loans.extend(borrowed.clone());
                let buffer = borrowed.map_or_else(|| executor.upload(bytes), Ok);
                arguments.buffers.push(buffer.map_err(|error| about_argument(place, error))?);
            }
        }
        let mut destinations: Vec<Option<Buffer<_>>> = Vec::new();
        for (output, &[_, buffers]) in outputs.iter_mut().zip(&self.result_counts) {
            // SAFETY: as above, and nothing else uses an output until the executor has returned.
            let mut borrow = || unsafe { executor.backend().borrow(output.bytes_mut().into()) };
            destinations.extend((0..buffers).map(|_| (buffers == 1).then(&mut borrow).flatten()));
        }
        let (returned, are_there) = executor.call_into(arguments, destinations, &mut ProcessConsole).await?;

        let (mut values, mut first_buffer) = (Vec::new(), 0);
        for (place, (ty, parts)) in self.results(returned).enumerate() {
            let Some(output) = outputs.get_mut(place) else {
                values.push(host::download(ty, executor.backend(), &parts).await?);
                continue;
            };
            let is_there = parts.buffers.len() == 1 && are_there[first_buffer];
            let delivered = host::download_into(ty, executor.backend(), &parts, (output, is_there)).await;
            delivered.map_err(|error| about_result(place, error))?;
            first_buffer += parts.buffers.len();
        }
        self.idle.lock().push(executor);
        Ok(values)
    }
}
