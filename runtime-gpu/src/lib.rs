//! Runs tensel's kernel descriptors on wgpu.
