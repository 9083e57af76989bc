//! Runs MLIR tensor programs on any GPU that wgpu reaches, or on the CPU.
