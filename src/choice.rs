//! Which device a call went to, and why.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tensel_core::Error;

use crate::open::OpenDevice;

/// Where a call ran. It displays as the device and the reason.
///
#[doc = crate::example!("assert_eq!(double.choice().to_string(), \"the reference evaluator\");")]
#[derive(Clone)]
pub struct Choice {
    pub(crate) device: Arc<OpenDevice>,
    pub(crate) reason: Reason,
}

/// Why a call ran where it did.
///
#[doc = crate::example!("
if let tensel::Reason::GpuFailed(error) = double.choice().reason() {
    eprintln!(\"the CPU took over: {error}\");
}
")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Reason {
    /// The runtime has no other device.
    Named,
    /// The job is too small for any GPU to be quicker, so none was looked for.
    Small,
    /// The machine has no hardware GPU.
    NoGpu,
    /// The program prints or reads files, which cannot be done again if a GPU fails.
    UsesConsole,
    /// The device is expected to be the quicker one.
    Estimate {
        /// The time that the call is expected to take on the CPU.
        cpu: Duration,
        /// The same for the GPU, with its transfers and a share of its setup.
        gpu: Duration,
    },
    /// The GPU could not be opened, was lost, or could not hold or run the call.
    GpuFailed(Error),
}

impl Choice {
    /// A description of the device.
    ///
    #[doc = crate::example!("assert_eq!(double.choice().device(), runtime.to_string());")]
    pub fn device(&self) -> &str {
        &self.device.description
    }

    /// Whether its kernels ran as shaders.
    ///
    #[doc = crate::example!("assert!(!double.choice().is_gpu());")]
    pub fn is_gpu(&self) -> bool {
        self.device.is_gpu
    }

    /// Why.
    ///
    #[doc = crate::example!("assert!(matches!(double.choice().reason(), tensel::Reason::Named));")]
    pub fn reason(&self) -> &Reason {
        &self.reason
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.device())?;
        match &self.reason {
            Reason::Named => Ok(()),
            Reason::Small => {
                f.write_str(", since the job is too small to repay the setup and transfers of a GPU")
            }
            Reason::NoGpu => f.write_str(", since there is no hardware GPU"),
            Reason::UsesConsole => f.write_str(", since the program prints or reads files"),
            Reason::Estimate { cpu, gpu } => {
                write!(f, ", by an estimate of {cpu:.1?} on the CPU and {gpu:.1?} on the GPU")
            }
            Reason::GpuFailed(error) => write!(f, ", since the GPU failed: {}", error.message()),
        }
    }
}

impl fmt::Debug for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Choice({self})")
    }
}
