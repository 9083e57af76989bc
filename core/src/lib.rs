//! MLIR text to a bufferized plan of kernel descriptors, for the `tensel` crate.
//!
//! A program goes through these modules in order: [`mlir`] parses it, `lower` says it in the `ir`,
//! `optimize` fuses that, and [`plan`] bufferizes and runs it. A runtime implements [`backend`], and sees
//! only [`kernel`] descriptors, whose [`body`] is made of [`scalar`] operations. [`reference`](mod@reference)
//! is the simplest runtime, and [`host`] holds arguments and results.

pub mod backend;
pub mod body;
mod error;
pub mod host;
mod ir;
pub mod kernel;
mod lower;
pub mod mlir;
mod optimize;
pub mod plan;
pub mod reference;
pub mod scalar;

pub use error::{Error, ErrorKind, Result, Span};

/// `items` with `separator` between them.
pub fn join<T: std::fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
