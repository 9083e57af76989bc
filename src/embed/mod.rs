//! Runs a function inside an application's own command encoders, on its own buffers and textures.

mod binder;
mod transfer;

use std::fmt;

use tensel_core::plan::{Buffer, Executor};
use tensel_core::{ErrorKind, Result, error};
use tensel_runtime_gpu::Recording;

use self::binder::Binder;
use self::transfer::Transfer;
use crate::backend::{AnyBackend, AnyBuffer};
use crate::{DeviceValue, Function, block_on, wgpu};

/// Where a [`Prepared`] call finds an argument, or leaves a result.
///
#[doc = crate::example!(prepared "
let numbers = Binding::Value(double.upload(&inputs)?.remove(0));
let call = double.prepare(&[numbers], &[Binding::Buffer(output.slice(..), &[4])]);
assert!(call.unwrap_err().message().contains(\"it has the shape [3]\"));
")]
#[derive(Clone, Debug)]
pub enum Binding<'a> {
    /// A dense tensor of this shape, in row-major order, at the start of a range of a buffer.
    Buffer(wgpu::BufferSlice<'a>, &'a [usize]),
    /// The first mip level of a 2D texture, as a tensor of `1 x height x width x channels`. Texels are not
    /// converted: `Rgba8Unorm` is four 8-bit integers, and `R32Float` is one `f32`.
    Texture(&'a wgpu::Texture),
    /// A sparse argument in its own encoding, with its entries distinct and in order.
    Sparse {
        /// Its extents.
        shape: &'a [usize],
        /// Each level's positions and coordinates, where it has them. Each range is just that array's `u32`s.
        arrays: &'a [wgpu::BufferSlice<'a>],
        /// Its values.
        values: wgpu::BufferSlice<'a>,
    },
    /// An argument that is the same in every frame, such as a scalar or a sparse matrix.
    Value(DeviceValue),
}

/// One call of a function, bound to its buffers and textures and ready to be encoded again and again.
///
#[doc = crate::example!(prepared "let call: Prepared = double.prepare(&[Binding::Buffer(input.slice(..), &[4])], &[Binding::Buffer(output.slice(..), &[4])])?;")]
pub struct Prepared {
    copies_in: Vec<Transfer>,
    /// The checks of sparse arguments, and then the call.
    stages: Vec<Stage>,
    copies_out: Vec<Transfer>,
    /// Memory that the stages use, kept out of every pool.
    held: Vec<Buffer<AnyBuffer>>,
}

struct Stage {
    recording: Recording,
    /// Holds the recording's intermediate tensors, and its status word.
    executor: Executor<AnyBackend>,
    checks_argument: Option<usize>,
}

impl Binding<'_> {
    fn shape(&self) -> Vec<usize> {
        match self {
            Self::Buffer(_, shape) | Self::Sparse { shape, .. } => shape.to_vec(),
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
    #[doc = crate::example!(prepared "
let call = double.prepare(&[Binding::Buffer(input.slice(..), &[4])], &[Binding::Buffer(output.slice(..), &[4])])?;
// In every frame:
let mut encoder = device.create_command_encoder(&Default::default());
call.encode(&mut encoder);
queue.submit([encoder.finish()]);
")]
    pub fn prepare(&self, arguments: &[Binding], results: &[Binding]) -> Result<Prepared> {
        block_on(self.prepare_async(arguments, results))
    }

    /// [`Self::prepare`], without blocking.
    ///
    #[doc = crate::example!(prepared "
let in_place = [Binding::Buffer(input.slice(..), &[4])];
let call = pollster::block_on(double.prepare_async(&in_place, &in_place))?;
")]
    pub async fn prepare_async(
        &self,
        arguments: &[Binding<'_>],
        results: &[Binding<'_>],
    ) -> Result<Prepared> {
        Binder::bind(&*self.home.variant(arguments, Binding::shape).await?, arguments, results).await
    }
}

impl Prepared {
    /// Adds the call to `encoder`, after what it holds. Nothing is created, submitted or waited for.
    ///
    /// A result may be bound over an argument, which is then read first.
    ///
    #[doc = crate::example!(prepared "
let in_place = [Binding::Buffer(input.slice(..), &[4])];
let (call, mut encoder) = (double.prepare(&in_place, &in_place)?, device.create_command_encoder(&Default::default()));
call.encode(&mut encoder);
call.encode(&mut encoder); // four times the input
")]
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        self.copies_in.iter().for_each(|transfer| transfer.encode(encoder));
        self.stages.iter().for_each(|stage| stage.recording.encode(encoder));
        self.copies_out.iter().for_each(|transfer| transfer.encode(encoder));
    }

    /// Waits for the calls that have been submitted. Fails if one of the program's checks failed in any
    /// of them since the last time, if a sparse argument was malformed, or if the device is lost. It
    /// completes once the device is polled.
    ///
    #[doc = crate::example!(prepared "
let in_place = [Binding::Buffer(input.slice(..), &[4])];
let mut call = double.prepare(&in_place, &in_place)?;
let checking = std::thread::spawn(move || pollster::block_on(call.check()));
while !checking.is_finished() {
    device.poll(wgpu::PollType::Poll)?;
}
")]
    pub async fn check(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for stage in &mut self.stages {
            let checked = stage.executor.check().await.map_err(|error| match stage.checks_argument {
                Some(place) if error.kind() == ErrorKind::Failed => {
                    error!(Input, "argument {place}: {}", error.message().trim_start_matches("cf.assert: "))
                }
                _ => error,
            });
            outcome = outcome.and(checked);
        }
        outcome
    }

    /// [`Self::check`], which blocks and polls the device meanwhile.
    ///
    #[doc = crate::example!(prepared "
let in_place = [Binding::Buffer(input.slice(..), &[4])];
double.prepare(&in_place, &in_place)?.wait()?;
")]
    pub fn wait(&mut self) -> Result<()> {
        block_on(self.check())
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let copies = self.copies_in.len() + self.copies_out.len();
        f.debug_struct("Prepared").field("copies", &copies).finish_non_exhaustive()
    }
}
