//! Runs kernel descriptors on any device that wgpu reaches.
//!
//! A [`Gpu`] is one ordered stream of work. It keeps its launches as a list, and `submit` records the
//! whole list into one command buffer. Every call into wgpu runs inside an error scope, so a failure comes
//! back as an error and never reaches the device's own handler.

mod adapter;
mod batch;
mod buffer;
mod cache;
mod device;
mod pipeline;
mod prepared;
mod profile;
mod recording;
mod staging;
mod stream;
mod transfer;
mod wait;

pub use adapter::{AdapterDescription, Profile, adapters};
pub use buffer::Buffer;
pub use prepared::Prepared;
pub use profile::DispatchTime;
pub use recording::Recording;
pub use stream::Gpu;
pub use tensel_codegen_wgsl::{AdapterClass, Target};
pub use wait::block_on;
pub use wgpu;
