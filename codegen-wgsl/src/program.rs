//! What the generator gives a runtime: dispatches and copies over numbered buffers.

use std::ops::Range;

/// Every buffer must be padded to a multiple of this many bytes, which shaders may read and overwrite.
pub const BUFFER_PADDING: usize = 16;

/// All that a device does for one launch of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The work, in order.
    pub steps: Vec<Step>,
    /// The bytes of each scratch buffer. Their contents do not matter before or after a launch.
    pub scratch: Vec<usize>,
}

/// One command of a [`Program`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Runs a shader.
    Dispatch(Dispatch),
    /// Copies between two buffers.
    Copy {
        /// The first byte to read.
        from: Place,
        /// The first byte to write.
        to: Place,
        /// How many, a multiple of 4.
        bytes: usize,
    },
}

/// A shader, and how to launch it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dispatch {
    /// The method that the shader uses, such as `contraction`.
    pub name: &'static str,
    /// A whole module, whose entry point is `main`. It stays within its buffers, ends all its loops and
    /// reads no workgroup memory that it has not written.
    pub wgsl: String,
    /// The storage buffers of bind group 0, in order.
    pub bindings: Vec<Binding>,
    /// The uniform buffer that is all of bind group 1, unless this is empty.
    pub uniforms: Vec<Word>,
    /// How many workgroups to launch along each axis.
    pub workgroups: [u32; 3],
}

/// A buffer that a [`Program`] uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// One of the kernel's operands.
    Operand(usize),
    /// One of [`Program::scratch`].
    Scratch(usize),
    /// A word that starts at 0 and keeps the greatest `!code` of the traps that fire.
    Status,
}

/// A byte in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The buffer.
    pub resource: Resource,
    /// The bytes before this one.
    pub offset: usize,
}

/// The part of a buffer that one storage binding shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The buffer.
    pub resource: Resource,
    /// Which of its bytes.
    pub bytes: Range<usize>,
    /// Whether the shader may store to it.
    pub writable: bool,
}

/// 32 bits of a uniform buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// An extent, stride, offset or constant of a dynamic kernel.
    Number(u32),
    /// Half of the bits of a scalar that the launch passes.
    Param {
        /// Which scalar.
        index: usize,
        /// Whether this is the upper half.
        high: bool,
    },
}
