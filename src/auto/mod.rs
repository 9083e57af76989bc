//! `Device::Auto`: sends each call to the device that is expected to be quicker, and back to the CPU if the
//! GPU fails while the call's inputs are still on the host.

mod estimate;
mod spare;
#[cfg(test)]
#[cfg(feature = "cpu")]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tensel_core::host::{HostValue, Split, View, ViewMut};
use tensel_core::scalar::Scalar;
use tensel_core::{Error, ErrorKind, Result};

use self::estimate::{Job, Work, hardware};
pub(crate) use self::spare::SpareGpu;
use crate::compiled::{Compiled, Variant};
use crate::program::about_argument;
use crate::{Choice, DeviceValue, Reason};

const SIZES_KEPT: usize = 256;

/// Chooses the device for each call of one function.
pub(crate) struct Placer {
    spare: Arc<SpareGpu>,
    on_gpu: OnceLock<Compiled>,
    /// For the sizes of recent calls: their work, or why the GPU could not do it.
    known: Mutex<HashMap<Sizes, Result<Work>>>,
    calls: AtomicU64,

    latest: Mutex<Option<Choice>>,
}

/// Which variant a call is of, and the extents and lengths of its tensors.
type Sizes = (usize, Vec<u64>);

/// A call that is to be placed.
struct Call<'a> {
    home: &'a Compiled,
    variant: &'a Variant,
    /// Those of each argument.
    scalars: Vec<&'a [Scalar]>,
    /// The bytes of its arguments that are on the host, and on the GPU.
    bytes: [usize; 2],
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Its results come back to the host.
    Call,
    /// Its results stay where they are made.
    Run,
    /// Its arguments are uploaded for any number of runs.
    Upload,
}

impl<'a> Call<'a> {
    fn from_host(kind: Kind, home: &'a Compiled, variant: &'a Variant, splits: &'a [Split]) -> Self {
        let bytes = splits.iter().flat_map(|split| &split.arrays).map(|array| array.len()).sum();
        Self {
            home,
            variant,
            scalars: splits.iter().map(|split| &*split.scalars).collect(),
            bytes: [bytes, 0],
            kind,
        }
    }

    fn sizes(&self) -> Sizes {
        let tensors =
            self.scalars.iter().zip(self.variant.argument_types()).filter(|(_, ty)| ty.as_shaped().is_some());
        let sizes = tensors.flat_map(|(scalars, _)| *scalars).map(|size| size.bits());
        (std::ptr::from_ref(self.variant).addr(), sizes.collect())
    }
}

impl Placer {
    pub fn new(spare: Arc<SpareGpu>) -> Self {
        Self {
            spare,
            on_gpu: OnceLock::new(),
            known: Mutex::default(),
            calls: 0.into(),

            latest: Mutex::default(),
        }
    }

    /// The function on the GPU, if it has been loaded there and the GPU still works.
    pub fn on_gpu(&self) -> Option<&Compiled> {
        self.on_gpu.get().filter(|_| self.spare.failure.get().is_none())
    }

    pub fn latest(&self) -> Option<Choice> {
        self.latest.lock().clone()
    }

    /// The outcome on the GPU, or `None` if the CPU is to make the call.
    pub async fn call(
        &self,
        home: &Compiled,
        variant: &Variant,
        (inputs, splits): (&[View<'_>], &[Split<'_>]),
        outputs: &mut [ViewMut<'_>],
    ) -> Option<Result<Vec<HostValue>>> {
        let call = Call::from_host(Kind::Call, home, variant, splits);
        let on_gpu = self.place(&call).await?;
        self.unless_rerun(
            &call,
            async { on_gpu.variant_for(inputs).await?.call(splits, outputs).await }.await,
        )
    }

    /// The arguments on the GPU, or `None` if they are to stay on the CPU.
    pub async fn upload(
        &self,
        home: &Compiled,
        variant: &Variant,
        (inputs, splits): (&[View<'_>], &[Split<'_>]),
    ) -> Option<Result<Vec<DeviceValue>>> {
        let call = Call::from_host(Kind::Upload, home, variant, splits);
        let on_gpu = self.place(&call).await?;
        self.unless_rerun(&call, on_gpu.variant_for(inputs).await.and_then(|variant| variant.upload(splits)))
    }

    /// Runs it on either device, and moves the arguments that are on the other.
    pub async fn run(
        &self,
        home: &Compiled,
        variant: &Variant,
        arguments: Vec<DeviceValue>,
    ) -> Result<Vec<DeviceValue>> {
        if self.has_no_gpu(home) {
            return variant.run(arguments).await;
        }
        let (mut scalars, mut bytes) = (Vec::new(), [0; 2]);
        for (place, (argument, ty)) in arguments.iter().zip(variant.argument_types()).enumerate() {
            let (device, mut parts) =
                (self.spare.if_open().filter(|_| argument.device.is_gpu), Default::default());
            (argument.check_device(device.as_ref().unwrap_or(&home.device)))
                .and_then(|()| argument.clone().pass(ty, &mut parts))
                .map_err(|error| about_argument(place, error))?;
            bytes[usize::from(device.is_some())] +=
                parts.buffers.iter().map(|buffer| buffer.capacity()).sum::<usize>();
            scalars.push(parts.scalars);
        }
        let call = Call {
            home,
            variant,
            scalars: scalars.iter().map(Vec::as_slice).collect(),
            bytes,
            kind: Kind::Run,
        };
        let run_on = async |compiled: &Compiled, arguments: Vec<DeviceValue>| {
            let mut moved = Vec::new();
            for argument in arguments {
                moved.push(match Arc::ptr_eq(&argument.device, &compiled.device) {
                    true => argument,
                    false => compiled.device.upload(
                        &Split::new((&argument.download_async().await?).into(), &argument.ty)?,
                        &argument.ty,
                    )?,
                });
            }
            compiled.variant(&moved, DeviceValue::shape).await?.run(moved).await
        };
        if let Some(on_gpu) = self.place(&call).await {
            if bytes[1] > 0 {
                return run_on(on_gpu, arguments).await;
            }
            if let Some(outcome) = self.unless_rerun(&call, run_on(on_gpu, arguments.clone()).await) {
                return outcome;
            }
        }
        run_on(home, arguments).await
    }

    /// Whether it is already known that there is no hardware.
    fn has_no_gpu(&self, home: &Compiled) -> bool {
        let has_none = self.spare.adapters.get().is_some_and(|adapters| hardware(adapters).is_none());
        if has_none {
            *self.latest.lock() = Some(Choice { device: Arc::clone(&home.device), reason: Reason::NoGpu });
        }
        has_none
    }

    /// The function on the GPU, if the call is to go there.
    async fn place(&self, call: &Call<'_>) -> Option<&Compiled> {
        if self.has_no_gpu(call.home) {
            return None;
        }
        let (goes, reason) = self.decide(call).await;
        let on_gpu = match goes {
            true => Some(self.load(call.home).await.map_err(|error| self.give_up(call, error)).ok()?),
            false => None,
        };
        let choice = Choice { device: Arc::clone(&on_gpu.unwrap_or(call.home).device), reason };
        tracing::debug!("running on {choice}");
        *self.latest.lock() = Some(choice);
        on_gpu
    }

    async fn decide(&self, call: &Call<'_>) -> (bool, Reason) {
        let work = match self.spare.failure.get().map_or_else(|| self.work(call), |error| Err(error.clone()))
        {
            Ok(work) => work,
            Err(error) => return (false, Reason::GpuFailed(error)),
        };
        let ([on_host, on_gpu], calls) = (call.bytes, self.calls.fetch_add(1, Ordering::Relaxed) + 1);
        let job = Job {
            work,
            moved: match call.kind {
                Kind::Call => [0, on_host + work.result_bytes],
                Kind::Run => [on_gpu, on_host],
                Kind::Upload => [0, 0],
            },
            sharing_setup: (call.kind != Kind::Upload && on_gpu == 0 && self.on_gpu.get().is_none())
                .then_some(calls),
            cpu_threads: self.spare.cpu_threads,
        };
        match job.reason_not_to_look().filter(|_| self.spare.adapters.get().is_none()) {
            Some(reason) => (false, reason),
            None => job.choose(self.spare.adapters().await),
        }
    }

    fn work(&self, call: &Call) -> Result<Work> {
        let mut known = self.known.lock();
        if known.len() > SIZES_KEPT {
            known.clear();
        }
        let rehearse = || Ok(Work::new(&call.variant.loaded.plan().rehearse(&call.scalars.concat())));
        known.entry(call.sizes()).or_insert_with(rehearse).clone()
    }

    async fn load(&self, home: &Compiled) -> Result<&Compiled> {
        if let Some(loaded) = self.on_gpu.get() {
            return Ok(loaded);
        }
        let loaded = home.copy_on(self.spare.open().await?).await?;
        Ok(self.on_gpu.get_or_init(|| loaded))
    }

    /// `outcome`, unless it is a failure of the GPU's and not of the call's.
    fn unless_rerun<T>(&self, call: &Call, outcome: Result<T>) -> Option<Result<T>> {
        match outcome {
            Err(error) if !matches!(error.kind(), ErrorKind::Input | ErrorKind::Failed) => {
                self.give_up(call, error);
                None
            }
            outcome => Some(outcome),
        }
    }

    /// Keeps this call on the CPU, and later ones that would fail likewise.
    fn give_up(&self, call: &Call, error: Error) {
        match error.kind() {
            ErrorKind::Device => drop(self.spare.failure.set(error.clone())),
            _ => drop(self.known.lock().insert(call.sizes(), Err(error.clone()))),
        }
        let choice = Choice { device: Arc::clone(&call.home.device), reason: Reason::GpuFailed(error) };
        tracing::warn!("running on {choice}");
        *self.latest.lock() = Some(choice);
    }
}
