//! Turns tensel's kernel descriptors into WGSL compute shaders.
