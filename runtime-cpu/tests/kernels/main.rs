//! Compares the runtime with the reference evaluator on seeded random kernels, at every SIMD level.

#![expect(clippy::unwrap_used, clippy::print_stderr, reason = "all of this is a test")]

mod general;
mod images;
mod operations;
mod products;
mod rows;
mod support;
