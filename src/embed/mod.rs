//! Runs a function inside an application's own command encoders, on its own buffers and textures.

mod transfer;

use std::fmt;

use tensel_core::backend::Backend;
use tensel_core::host::{self, HostValue};
use tensel_core::mlir::Type;
use tensel_core::plan::{Buffer, Console, Executor, Parts};
use tensel_core::scalar::Scalar;
use tensel_core::{Result, bail, ensure};
use tensel_runtime_gpu::{Gpu, Recording};

use self::transfer::{Direction, Transfer};
use crate::backend::{AnyBackend, AnyBuffer};
use crate::program::{about_argument, check_count};
use crate::{DeviceValue, Function, block_on, wgpu};

/// Where a [`Prepared`] call finds an argument, or leaves a result.
#[derive(Clone, Debug)]
pub enum Binding<'a> {
    /// A dense tensor of this shape, in row-major order, at the start of a range of a buffer.
    Buffer(wgpu::BufferSlice<'a>, &'a [usize]),
    /// The first mip level of a 2D texture, as a tensor of `1 x height x width x channels`. Texels are not
    /// converted: `Rgba8Unorm` is four 8-bit integers, and `R32Float` is one `f32`.
    Texture(&'a wgpu::Texture),
    /// An argument that is the same in every frame, such as a scalar or a sparse matrix.
    Value(DeviceValue),
}

/// One call of a function, bound to its buffers and textures and ready to be encoded again and again.
pub struct Prepared {
    arguments: Vec<Transfer>,
    recording: Recording,
    results: Vec<Transfer>,
    /// Holds the memory that the recording uses, as do `_values`.
    executor: Executor<AnyBackend>,
    _values: Vec<DeviceValue>,
}

impl Binding<'_> {
    fn shape(&self) -> Vec<usize> {
        match self {
            Self::Buffer(_, shape) => shape.to_vec(),
            Self::Texture(texture) => {
                vec![
                    1,
                    texture.height() as usize,
                    texture.width() as usize,
                    texture.format().components().into(),
                ]
            }
            Self::Value(value) => value.shape(),
        }
    }
}

impl Function {
    /// Binds a call to its arguments and results, and does all its compiling and allocating.
    ///
    /// A program that needs a tensor's value on the host, to branch or to size a result, is refused.
    ///
    /// ```no_run
    /// # use tensel::{Binding, Program, Runtime, wgpu};
    /// # fn frames(device: wgpu::Device, queue: wgpu::Queue, program: Program, [drawn, filtered]: [wgpu::Texture; 2]) -> tensel::Result<()> {
    /// let function = Runtime::from_wgpu(device.clone(), queue.clone()).load(&program, None)?;
    /// let filter = function.prepare(&[Binding::Texture(&drawn)], &[Binding::Texture(&filtered)])?;
    /// // In every frame:
    /// let mut encoder = device.create_command_encoder(&Default::default());
    /// filter.encode(&mut encoder);
    /// queue.submit([encoder.finish()]);
    /// # Ok(()) }
    /// ```
    pub fn prepare(&self, arguments: &[Binding], results: &[Binding]) -> Result<Prepared> {
        block_on(self.prepare_async(arguments, results))
    }

    /// [`Self::prepare`], without blocking.
    pub async fn prepare_async(
        &self,
        arguments: &[Binding<'_>],
        results: &[Binding<'_>],
    ) -> Result<Prepared> {
        let mut stream = self.runtime.stream();
        let mut gpu = as_gpu(&mut stream)?.recorder();
        let variant = self.variant(|| arguments.iter().map(Binding::shape).collect()).await?;
        let [argument_types, result_types] = variant.loaded.plan().signature();
        check_count(argument_types.len(), arguments.len())?;
        let (wanted, given) = (result_types.len(), results.len());
        ensure!(wanted == given, Input, "the function has {wanted} results, but {given} are bound");

        let (mut parts, mut transfers_in, mut values) = (Parts::default(), Vec::new(), Vec::new());
        for (place, (binding, ty)) in arguments.iter().zip(argument_types).enumerate() {
            let passed = match binding {
                Binding::Value(value) => {
                    values.push(value.clone());
                    value.clone().pass(&self.runtime, ty, &mut parts)
                }
                _ => pass(&mut gpu, binding, ty, &mut parts).map(|transfer| transfers_in.push(transfer)),
            };
            passed.map_err(|error| about_argument(place, error))?;
        }

        let mut executor = Executor::new(&variant.loaded, AnyBackend::Gpu(gpu));
        let mut returned = executor.call(parts, &mut NoConsole).await?;
        let (gpu, mut transfers_out) = (as_gpu(executor.backend())?, Vec::new());
        for (place, (binding, ty)) in results.iter().zip(result_types).enumerate() {
            let transfer = take(gpu, binding, ty, &mut returned, &transfers_out);
            transfers_out.push(transfer.map_err(|error| error.within(format_args!("result {place}")))?);
        }
        let recording = gpu.finish_recording()?;
        Ok(Prepared { arguments: transfers_in, recording, results: transfers_out, executor, _values: values })
    }
}

fn as_gpu(stream: &mut AnyBackend) -> Result<&mut Gpu> {
    match stream {
        AnyBackend::Gpu(gpu) => Ok(gpu),
        _ => bail!(Input, "only a runtime on a GPU can prepare a call for a command encoder"),
    }
}

/// Adds a new buffer to `parts`, as a `ty`, and gives the transfer that fills it from `binding`.
fn pass(gpu: &mut Gpu, binding: &Binding, ty: &Type, parts: &mut Parts<AnyBuffer>) -> Result<Transfer> {
    let (shape, expected) = (binding.shape(), host::passed_as(ty)?);
    host::check_fit(&shape, expected.element, &expected)?;
    let bytes = transfer::tensor_bytes(ty, &shape)?;
    let buffer = gpu.allocate(bytes)?;
    let transfer = Transfer::new(gpu, Direction::In, binding, ty, &buffer)?;
    let dynamic = expected.extents()?.iter().zip(shape).filter(|(extent, _)| extent.is_none());
    parts.scalars.extend(dynamic.map(|(_, extent)| Scalar::from(extent as i64)));
    parts.buffers.push(Buffer::new(AnyBuffer::Gpu(buffer), bytes));
    Ok(transfer)
}

/// Takes the first of the `returned` values, a `ty`, and gives the transfer that moves it to `binding`.
fn take(
    gpu: &mut Gpu,
    binding: &Binding,
    ty: &Type,
    returned: &mut Parts<AnyBuffer>,
    earlier: &[Transfer],
) -> Result<Transfer> {
    transfer::tensor_bytes(ty, &binding.shape())?;
    let scalars: Vec<_> = returned.scalars.drain(..host::part_counts(ty)?[0]).collect();
    let (shape, bound) = (host::shape_of(ty, &scalars)?, binding.shape());
    ensure!(shape == bound, Input, "it has the shape {shape:?}, but is bound to one of {bound:?}");
    let buffer = returned.buffers.remove(0);
    let AnyBuffer::Gpu(buffer) = buffer.memory() else { bail!(Bug, "a result is on another device") };
    let transfer = Transfer::new(gpu, Direction::Out, binding, ty, buffer)?;
    if let Some(other) = earlier.iter().position(|other| other.overlaps(&transfer)) {
        bail!(Input, "it overlaps result {other}; bind each to memory of its own");
    }
    Ok(transfer)
}

impl Prepared {
    /// Adds the call to `encoder`, after what it holds. Nothing is created, submitted or waited for.
    ///
    /// All arguments are read before any result is written, so a result may be bound over an argument.
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        self.arguments.iter().for_each(|transfer| transfer.encode(encoder));
        self.recording.encode(encoder);
        self.results.iter().for_each(|transfer| transfer.encode(encoder));
    }

    /// Waits for the calls that have been submitted. Fails if one of the program's checks failed in any
    /// of them since the last time, or if the device is lost. It completes once the device is polled.
    pub async fn check(&mut self) -> Result<()> {
        self.executor.check().await
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").finish_non_exhaustive()
    }
}

/// A recorded call runs with no host beside it.
struct NoConsole;

impl Console for NoConsole {
    fn print(&mut self, _: &str) -> Result<()> {
        bail!(Unsupported, "a program that prints cannot be prepared for a command encoder")
    }

    fn read(&mut self, _: i64, _: &Type) -> Result<HostValue> {
        bail!(Unsupported, "a program that reads a file cannot be prepared for a command encoder")
    }
}
