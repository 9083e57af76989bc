//! Naming and choosing a device.

use std::fmt;
use std::str::FromStr;

use tensel_core::{Error, Result, bail};
#[cfg(feature = "gpu")]
use tensel_runtime_gpu::{AdapterClass, AdapterDescription, Gpu, Profile};

use crate::backend::AnyBackend;
use crate::open::OpenDevice;

/// Where to run. Its text form is that of the command's `--device`.
///
/// ```
/// assert_eq!("gpu:baseline".parse::<tensel::Device>()?, tensel::Device::GpuBaseline);
/// # Ok::<(), tensel::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// `auto`: for each call, the CPU or a hardware GPU, whichever is expected to be quicker. If the
    /// environment variable `TENSEL_DEVICE` names a device, it is that one.
    #[default]
    Auto,
    /// `cpu`: the SIMD runtime.
    Cpu,
    /// `gpu`: the best adapter, which is a software one if there is no other.
    Gpu,
    /// `gpu:baseline`: that adapter, with WebGPU's default limits and no optional feature.
    GpuBaseline,
    /// `gpu:NAME`: the best adapter that has this in its name, or is of this backend.
    GpuNamed(String),
    /// `reference`: a naive evaluator. It is slow and plainly right, for checking the others.
    Reference,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match (name, name.strip_prefix("gpu:")) {
            ("auto", _) => Self::Auto,
            ("cpu", _) => Self::Cpu,
            ("gpu", _) => Self::Gpu,
            ("reference", _) => Self::Reference,
            (_, Some("baseline")) => Self::GpuBaseline,
            (_, Some(part)) => Self::GpuNamed(part.into()),
            _ => bail!(
                Input,
                "there is no device `{name}`; use auto, cpu, gpu, gpu:baseline, gpu:NAME or reference"
            ),
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::GpuBaseline => "gpu:baseline",
            Self::GpuNamed(part) => return write!(f, "gpu:{part}"),
            Self::Reference => "reference",
        })
    }
}

impl Device {
    /// The devices of this machine, each with a description, the best GPU first.
    ///
    /// ```
    /// for (device, description) in tensel::Device::list() {
    ///     println!("{device}: {description}");
    /// }
    /// ```
    pub fn list() -> Vec<(Self, String)> {
        crate::block_on(Self::list_async())
    }

    /// [`Self::list`], without blocking.
    ///
    #[doc = crate::example!(async "let devices = Device::list_async().await;")]
    pub async fn list_async() -> Vec<(Self, String)> {
        let mut devices = Vec::new();
        #[cfg(feature = "gpu")]
        for adapter in tensel_runtime_gpu::adapters().await {
            devices.push((Self::GpuNamed(adapter.name.clone()), adapter.to_string()));
        }
        devices.extend(Self::Cpu.cpu().map(|cpu| (Self::Cpu, OpenDevice::new(cpu).description.clone())));
        devices
    }

    pub(crate) fn or_from_environment(&self) -> Result<Self> {
        match std::env::var("TENSEL_DEVICE") {
            Ok(name) if *self == Self::Auto && !name.is_empty() => {
                name.parse().map_err(|error: Error| error.within("TENSEL_DEVICE"))
            }
            _ => Ok(self.clone()),
        }
    }

    /// The device that a runtime starts on.
    pub(crate) async fn open(&self) -> Result<AnyBackend> {
        match self {
            Self::Reference => Ok(AnyBackend::Reference(Default::default())),
            Self::Cpu => self.cpu(),
            Self::Auto if cfg!(feature = "cpu") => self.cpu(),
            _ => self.gpu().await,
        }
    }

    fn cpu(&self) -> Result<AnyBackend> {
        #[cfg(feature = "cpu")]
        return Ok(AnyBackend::Cpu(tensel_runtime_cpu::Cpu::new()));
        #[cfg(not(feature = "cpu"))]
        bail!(Device, "the device {self} needs tensel's `cpu` feature")
    }

    #[cfg(not(feature = "gpu"))]
    async fn gpu(&self) -> Result<AnyBackend> {
        bail!(Device, "the device {self} needs tensel's `gpu` feature")
    }

    #[cfg(feature = "gpu")]
    async fn gpu(&self) -> Result<AnyBackend> {
        let adapters = tensel_runtime_gpu::adapters().await;
        let profile = if *self == Self::GpuBaseline { Profile::Baseline } else { Profile::Full };
        Gpu::open(self.choose(&adapters)?, profile).await.map(AnyBackend::Gpu)
    }

    /// The first of `adapters` that this device may be.
    #[cfg(feature = "gpu")]
    fn choose<'a>(&self, adapters: &'a [AdapterDescription]) -> Result<&'a AdapterDescription> {
        let suits = |adapter: &&AdapterDescription| match self {
            Self::Auto => adapter.class != AdapterClass::Software,
            Self::GpuNamed(part) => {
                adapter.name.to_lowercase().contains(&part.to_lowercase())
                    || adapter.backend.to_str().eq_ignore_ascii_case(part)
            }
            _ => true,
        };
        match adapters.iter().find(suits) {
            Some(adapter) => Ok(adapter),
            None if adapters.is_empty() => {
                bail!(Device, "no GPU adapter was found; install a driver, or use the device `cpu`")
            }
            None => bail!(
                Device,
                "no adapter suits the device `{self}`; there are {}",
                tensel_core::join(adapters, ", ")
            ),
        }
    }
}

#[cfg(all(test, feature = "gpu"))]
mod tests {
    use tensel_runtime_gpu::wgpu::Backend;

    use super::*;

    #[test]
    fn only_auto_passes_over_a_software_adapter() {
        let adapter = |name: &str, backend, class| AdapterDescription { name: name.into(), backend, class };
        let software = [adapter("llvmpipe", Backend::Vulkan, AdapterClass::Software)];
        assert!(Device::Auto.choose(&software).is_err());
        assert_eq!(Device::Gpu.choose(&software).unwrap().name, "llvmpipe");

        let both = [adapter("Apple M3", Backend::Metal, AdapterClass::Integrated), software[0].clone()];
        let chosen =
            |device: &str| device.parse::<Device>().unwrap().choose(&both).map(|adapter| &*adapter.name).ok();
        assert_eq!(
            ["auto", "gpu:LLVM", "gpu:metal", "gpu:dx12"].map(chosen),
            [Some("Apple M3"), Some("llvmpipe"), Some("Apple M3"), None]
        );
    }
}
