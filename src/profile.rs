//! Times each kernel of a call.

use std::time::{Duration, Instant};

use tensel_core::Result;
use tensel_core::backend::Backend;
use tensel_core::kernel::{Kernel, Work};
use tensel_core::plan::{Executor, Loaded, Parts};
use tensel_core::scalar::Scalar;

use crate::backend::{AnyBackend, AnyBuffer, AnyPrepared};
use crate::console::ProcessConsole;

/// What one kernel did in a call, over all its launches.
///
#[doc = crate::example!("assert_eq!(double.profile(double.upload(&inputs)?)?[0].bytes, 24);")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// Its op and source line.
    pub label: String,
    /// How long it took on the device.
    pub time: Duration,
    /// The bytes that its operands hold.
    pub bytes: usize,
    /// Its scalar operations, as its loop nest has them.
    pub operations: usize,
}

/// A backend that keeps a profile of the kernels that it runs.
struct Profiler {
    inner: AnyBackend,
    kernels: Vec<KernelProfile>,
}

/// The quickest of several calls for each kernel, in order of first launch.
pub(crate) async fn profile(
    loaded: &Loaded<AnyBuffer>,
    inner: AnyBackend,
    arguments: &Parts<AnyBuffer>,
) -> Result<Vec<KernelProfile>> {
    const CALLS: usize = 8;
    let mut executor = Executor::new(loaded, Profiler { inner, kernels: Vec::new() });
    let mut best: Vec<KernelProfile> = Vec::new();
    for _ in 0..CALLS {
        executor.backend().start()?;
        executor.call(arguments.clone(), &mut ProcessConsole).await?;
        let kernels = executor.backend().stop().await?;
        best.extend(kernels[best.len()..].iter().cloned());
        best.iter_mut().zip(kernels).for_each(|(best, kernel)| best.time = best.time.min(kernel.time));
    }
    Ok(best)
}

impl Profiler {
    fn start(&mut self) -> Result<()> {
        self.kernels
            .iter_mut()
            .for_each(|kernel| (kernel.time, kernel.bytes, kernel.operations) = Default::default());
        match &mut self.inner {
            #[cfg(feature = "gpu")]
            AnyBackend::Gpu(gpu) => gpu.start_profile(),
            _ => Ok(()),
        }
    }

    async fn stop(&mut self) -> Result<&[KernelProfile]> {
        #[cfg(feature = "gpu")]
        if let AnyBackend::Gpu(gpu) = &mut self.inner {
            self.kernels.iter_mut().for_each(|kernel| kernel.time = Duration::ZERO);
            for dispatch in gpu.finish_profile().await? {
                let number = dispatch.label.split(' ').next().and_then(|number| number.parse::<usize>().ok());
                number.into_iter().for_each(|number| self.kernels[number].time += dispatch.duration);
            }
        }
        Ok(&self.kernels)
    }
}

pub(crate) fn bytes(kernel: &Kernel) -> usize {
    kernel.operands.iter().map(|operand| operand.len * operand.ty.size()).sum()
}

pub(crate) fn operations(kernel: &Kernel) -> usize {
    let Work::Nest(nest) = &kernel.work else { return kernel.operands[0].len };
    let segments = if nest.segments.is_some() { nest.extents[0] } else { 1 };
    let points = [nest.outer_points(), (nest.outer_points() / segments).saturating_mul(nest.inner_points())];
    let varying = nest.varying(nest.inner());
    let in_body = nest
        .body
        .iter()
        .filter(|(id, _)| nest.body.as_apply(*id).is_some())
        .map(|(id, _)| points[usize::from(varying[id.index()])]);
    in_body.fold(nest.folds.len().saturating_mul(points[1]), usize::saturating_add)
}

impl Backend for Profiler {
    type Buffer = AnyBuffer;
    /// With its place in the profile, and the bytes and operations of one launch.
    type Prepared = (AnyPrepared, [usize; 3]);

    fn allocate(&mut self, bytes: usize) -> Result<AnyBuffer> {
        self.inner.allocate(bytes)
    }

    fn write(&mut self, buffer: &AnyBuffer, offset: usize, bytes: &[u8]) -> Result<()> {
        self.inner.write(buffer, offset, bytes)
    }

    async fn read(&mut self, buffer: &AnyBuffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.inner.read(buffer, offset, into).await
    }

    fn prepare(
        &mut self,
        kernel: &Kernel,
        constants: &[Option<&AnyBuffer>],
        label: &str,
    ) -> Result<Self::Prepared> {
        let number = self.kernels.len();
        self.kernels.push(KernelProfile {
            label: label.into(),
            time: Duration::ZERO,
            bytes: 0,
            operations: 0,
        });

        Ok((
            self.inner.prepare(kernel, constants, &format!("{number} {label}"))?,
            [number, bytes(kernel), operations(kernel)],
        ))
    }

    fn launch(
        &mut self,
        (kernel, [number, bytes, operations]): &mut Self::Prepared,
        buffers: &[&AnyBuffer],
        params: &[Scalar],
    ) -> Result<()> {
        let started = Instant::now();
        self.inner.launch(kernel, buffers, params)?;
        let profile = &mut self.kernels[*number];
        profile.time += started.elapsed();
        profile.bytes += *bytes;
        profile.operations += *operations;
        Ok(())
    }

    fn submit(&mut self) -> Result<()> {
        self.inner.submit()
    }

    async fn finish(&mut self) -> Result<Option<u32>> {
        self.inner.finish().await
    }
}
