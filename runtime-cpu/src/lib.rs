//! Runs tensel's kernel descriptors on the CPU with SIMD and threads.
