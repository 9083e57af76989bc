//! Runs MLIR tensor programs on any GPU that wgpu reaches, or on the CPU.
//!
//! Parse a [`Program`], open a [`Runtime`], load a [`Function`], and call it:
//!
//! ```
//! use tensel::{Device, Program, Runtime, Tensor};
//!
//! let program = Program::parse("halve.mlir", "
//!     func.func @main(%image: tensor<1x2x?x1xf32>) -> tensor<1x1x?x1xf32> {
//!       %small = tosa.max_pool2d %image {kernel = array<i64: 2, 2>, stride = array<i64: 2, 2>,
//!           pad = array<i64: 0, 0, 0, 0>} : (tensor<1x2x?x1xf32>) -> tensor<1x1x?x1xf32>
//!       return %small : tensor<1x1x?x1xf32>
//!     }")?;
//! let function = Runtime::new(&Device::Auto)?.load(&program, None)?;
//! let image = Tensor::new([1, 2, 4, 1], &[1.0_f32, 2.0, 3.0, 4.0, 8.0, 7.0, 6.0, 5.0])?;
//! let results = function.call(&[image.into()])?;
//! assert_eq!(results[0].to_dense()?.as_slice::<f32>()?, [8.0, 6.0]);
//! # Ok::<(), tensel::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | work on your own slices, with no copy on the CPU | [`Function::call_into`] |
//! | keep values on the device between calls | [`Function::upload`] and [`Function::run`] |
//! | record into your own wgpu command encoder | `Runtime::from_wgpu` and `Function::prepare` |
//! | see which device [`Device::Auto`] chose | [`Function::choice`] |
//!
//! Each method that waits for a device has an `_async` twin that does not block. All handles are `Send` and
//! `Sync`. The examples on these pages call `double`, which doubles a `tensor<?xi32>`, on `inputs`: 1, 2 and 3.

#[cfg(feature = "gpu")]
mod auto;
mod backend;
mod choice;
mod compiled;
mod console;
mod device;
#[cfg(feature = "gpu")]
mod embed;
mod example;
pub mod files;
mod function;
mod open;
mod profile;
mod program;
mod runtime;
mod value;

pub use choice::{Choice, Reason};
pub use device::Device;
#[cfg(feature = "gpu")]
pub use embed::{Binding, Prepared};
use example::example;
pub use function::Function;
#[cfg(not(feature = "gpu"))]
use pollster::block_on;
pub use profile::KernelProfile;
pub use program::{Program, Stats};
pub use runtime::Runtime;
pub use tensel_core::host::{Entries, HostValue, Number, SparseTensor, Tensor, View, ViewMut};
pub use tensel_core::mlir::{Element, Encoding, Type};
pub use tensel_core::plan::Options;
pub use tensel_core::{Error, ErrorKind, Result, Span};
#[cfg(feature = "gpu")]
use tensel_runtime_gpu::block_on;
#[cfg(feature = "gpu")]
pub use tensel_runtime_gpu::wgpu;
pub use value::DeviceValue;

/// The manual's Rust examples, as doctests.
#[cfg(all(doctest, feature = "cpu", feature = "gpu"))]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/library.md"), include_str!("../docs/embedding.md"))]
struct Manual;
