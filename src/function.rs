//! A function that is ready to call.

use std::fmt;

use tensel_core::Result;
use tensel_core::host::{HostValue, View, ViewMut};

#[cfg(feature = "gpu")]
use crate::auto::Placer;
use crate::compiled::Compiled;
use crate::profile::{KernelProfile, profile};
use crate::program::split_all;
use crate::{Choice, DeviceValue, Program, Runtime, block_on};

/// A compiled function with its constants on a device. Several threads may call it at once.
///
#[doc = crate::example!("
std::thread::scope(|threads| {
    threads.spawn(|| double.call(&inputs));
    threads.spawn(|| double.call(&inputs));
});
")]
pub struct Function {
    pub(crate) home: Compiled,
    /// For [`Device::Auto`](crate::Device::Auto): takes the calls that are quicker on a GPU.
    #[cfg(feature = "gpu")]
    placer: Option<Placer>,
}

impl Function {
    pub(crate) async fn load(runtime: &Runtime, program: &Program, name: Option<&str>) -> Result<Self> {
        Ok(Self {
            home: Compiled::new(runtime.home.clone(), program, name).await?,
            #[cfg(feature = "gpu")]
            placer: runtime.spare.clone().map(Placer::new),
        })
    }

    /// Calls it with values on the host, and waits for its results.
    ///
    #[doc = crate::example!("
let results = double.call(&[Tensor::new([3], &[1, 2, 3])?.into()])?;
assert_eq!(results[0].to_dense()?.as_slice::<i32>()?, [2, 4, 6]);
")]
    pub fn call(&self, inputs: &[HostValue]) -> Result<Vec<HostValue>> {
        block_on(self.call_async(inputs))
    }

    /// [`Self::call`], without blocking.
    ///
    #[doc = crate::example!(async "assert_eq!(double.call_async(&inputs).await?[0].shape(), [3]);")]
    pub async fn call_async(&self, inputs: &[HostValue]) -> Result<Vec<HostValue>> {
        self.call_into_async(&views(inputs), &mut []).await
    }

    /// Calls it on the caller's own memory. Its first results go to `outputs`, and the rest are returned.
    ///
    /// On the CPU, kernels read and write slices that are aligned to 8 bytes where they lie. After an error,
    /// `outputs` may hold part of a result.
    ///
    #[doc = crate::example!("
let (numbers, mut doubled) = (vec![1, 2, 3], vec![0; 3]);
double.call_into(&[View::new(&[3], &numbers)?], &mut [ViewMut::new(&[3], &mut doubled)?])?;
assert_eq!(doubled, [2, 4, 6]);
")]
    pub fn call_into(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<Vec<HostValue>> {
        block_on(self.call_into_async(inputs, outputs))
    }

    /// [`Self::call_into`], without blocking.
    ///
    #[doc = crate::example!(async "
let results = double.call_into_async(&[View::new(&[2], &[4, 5])?], &mut []).await?;
assert_eq!(results[0].to_dense()?.as_slice::<i32>()?, [8, 10]);
")]
    pub async fn call_into_async(
        &self,
        inputs: &[View<'_>],
        outputs: &mut [ViewMut<'_>],
    ) -> Result<Vec<HostValue>> {
        let variant = self.home.variant_for(inputs).await?;
        let splits = split_all(inputs, variant.argument_types())?;
        #[cfg(feature = "gpu")]
        if let Some(placer) = &self.placer
            && let Some(results) = placer.call(&self.home, &variant, (inputs, &splits), outputs).await
        {
            return results;
        }
        variant.call(&splits, outputs).await
    }

    /// Copies `inputs` to the device, as its arguments.
    ///
    #[doc = crate::example!("let arguments = double.upload(&[Tensor::new([3], &[1, 2, 3])?.into()])?;")]
    pub fn upload(&self, inputs: &[HostValue]) -> Result<Vec<DeviceValue>> {
        block_on(self.upload_async(inputs))
    }

    /// [`Self::upload`], without blocking.
    ///
    #[doc = crate::example!(async "let arguments = double.upload_async(&inputs).await?;")]
    pub async fn upload_async(&self, inputs: &[HostValue]) -> Result<Vec<DeviceValue>> {
        let inputs = views(inputs);
        let variant = self.home.variant_for(&inputs).await?;
        let splits = split_all(&inputs, variant.argument_types())?;
        #[cfg(feature = "gpu")]
        if let Some(placer) = &self.placer
            && let Some(arguments) = placer.upload(&self.home, &variant, (&inputs, &splits)).await
        {
            return arguments;
        }
        variant.upload(&splits)
    }

    /// Calls it with values on its device, and leaves the results there. A GPU may still be working when
    /// this returns.
    ///
    /// An argument's memory may be reused, unless a clone of it is kept.
    ///
    #[doc = crate::example!("
let quadrupled = double.run(double.run(double.upload(&inputs)?)?)?;
assert_eq!(quadrupled[0].download()?.to_dense()?.as_slice::<i32>()?, [4, 8, 12]);
")]
    pub fn run(&self, arguments: Vec<DeviceValue>) -> Result<Vec<DeviceValue>> {
        block_on(self.run_async(arguments))
    }

    /// [`Self::run`], without blocking.
    ///
    #[doc = crate::example!(async "let results = double.run_async(double.upload_async(&inputs).await?).await?;")]
    pub async fn run_async(&self, arguments: Vec<DeviceValue>) -> Result<Vec<DeviceValue>> {
        let variant = self.home.variant(&arguments, DeviceValue::shape).await?;
        #[cfg(feature = "gpu")]
        if let Some(placer) = &self.placer {
            return placer.run(&self.home, &variant, arguments).await;
        }
        variant.run(arguments).await
    }

    /// Waits until the device has done the calls that have returned.
    ///
    #[doc = crate::example!("
let results = double.run(double.upload(&inputs)?)?;
double.wait()?;
")]
    pub fn wait(&self) -> Result<()> {
        block_on(self.wait_async())
    }

    /// [`Self::wait`], without blocking.
    ///
    #[doc = crate::example!(async "double.wait_async().await?;")]
    pub async fn wait_async(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        if let Some(on_gpu) = self.placer.as_ref().and_then(Placer::on_gpu) {
            return on_gpu.wait().await;
        }
        self.home.wait().await
    }

    /// Where its latest call or upload went, and why.
    ///
    #[doc = crate::example!("
double.call(&inputs)?;
println!(\"ran on {}\", double.choice());
")]
    pub fn choice(&self) -> Choice {
        #[cfg(feature = "gpu")]
        if let Some(choice) = self.placer.as_ref().and_then(Placer::latest) {
            return choice;
        }
        Choice { device: self.home.device.clone(), reason: crate::Reason::Named }
    }

    /// Calls it several times where `arguments` are, and gives each kernel's quickest time.
    ///
    #[doc = crate::example!("
for kernel in double.profile(double.upload(&inputs)?)? {
    println!(\"{:?} in {}\", kernel.time, kernel.label);
}
")]
    pub fn profile(&self, arguments: Vec<DeviceValue>) -> Result<Vec<KernelProfile>> {
        block_on(self.profile_async(arguments))
    }

    /// [`Self::profile`], without blocking.
    ///
    #[doc = crate::example!(async "assert_eq!(double.profile_async(double.upload(&inputs)?).await?.len(), 1);")]
    pub async fn profile_async(&self, arguments: Vec<DeviceValue>) -> Result<Vec<KernelProfile>> {
        let compiled = &self.home;
        #[cfg(feature = "gpu")]
        let on_gpu = self
            .placer
            .as_ref()
            .and_then(Placer::on_gpu)
            .filter(|_| arguments.iter().any(|value| value.device.is_gpu));
        #[cfg(feature = "gpu")]
        let compiled = on_gpu.unwrap_or(compiled);
        let variant = compiled.variant(&arguments, DeviceValue::shape).await?;
        profile(&variant.loaded, variant.device.stream(), &variant.take_apart(arguments)?).await
    }
}

fn views(inputs: &[HostValue]) -> Vec<View<'_>> {
    inputs.iter().map(View::from).collect()
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("device", &self.home.device.description).finish_non_exhaustive()
    }
}
