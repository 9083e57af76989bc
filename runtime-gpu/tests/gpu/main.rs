//! Tests that run on an adapter. Without one they skip, or fail if `TENSEL_REQUIRE_GPU=1`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests may fail as tests do")]

#[path = "../../../codegen-wgsl/tests/cases/mod.rs"]
mod cases;
mod kernels;
mod limits;
mod scalars;
mod stream;
mod support;
