//! MLIR text to a bufferized plan of kernel descriptors.

pub mod backend;
pub mod body;
mod error;
pub mod kernel;
pub mod reference;
pub mod scalar;

pub use error::{Error, ErrorKind, Result, Span};
