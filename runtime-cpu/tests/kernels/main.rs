//! Compares the runtime with the reference evaluator on seeded random kernels, at every SIMD level.

mod general;
mod images;
mod operations;
mod products;
mod support;
