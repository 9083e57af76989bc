//! A nest as instructions on blocks.

use tensel_core::scalar::Scalar;

use super::access::{Linear, Place};
use super::fold::Folder;
use super::ops::{Loop, RowLoop, SlowLoop};
use super::tile::{Shape, Tile};
use crate::pattern::Rescale;

/// In a set of loops, stands for the start of a launch.
pub const LAUNCH: u64 = 1 << 63;

/// The number of a block.
pub type Value = usize;

/// What runs at each tile of the outer loops.
#[derive(Default)]
pub struct Program {
    pub tile: Tile,
    pub stages: Vec<Stage>,
    /// Computes what is stored or checked after the folds.
    pub results: Vec<Instruction>,
    /// Runs at each inner tile, for the stores and traps that vary there.
    pub sweep: Vec<Instruction>,
    /// The other stores come last, since the sweep may read what they overwrite.
    pub stores: Vec<Instruction>,
    /// Where each value's block starts in the machine's memory, and the size of that.
    pub homes: Vec<usize>,
    pub bytes: usize,
}

/// The folds of one stage.
#[derive(Default)]
pub struct Stage {
    /// Sets the accumulators, and computes what the inner tiles share.
    pub start: Vec<Instruction>,
    /// Runs at each inner tile.
    pub step: Vec<Instruction>,
}

pub struct Instruction {
    pub action: Action,
    /// The loops whose moves make it run again. Its block keeps the result in between.
    pub loops: u64,
    pub shape: Shape,
    /// The bytes of an element.
    pub size: usize,
    /// The result, then the arguments. A value stands in for those that are missing.
    pub values: [Value; 4],
}

pub enum Action {
    Apply(Loop),
    Approximate(SlowLoop),
    ApplyPerRow(RowLoop),
    /// With the shape of the multipliers and shifts, if that is smaller than its own.
    Rescale(Rescale, Option<Shape>),
    Constant(Scalar),
    Param(usize),
    Index(Linear),
    /// Repeats a block of the given shape.
    Expand(Shape),
    Copy,
    /// Arguments: the offsets, the fill. It reads the operand in place where it can, if `may_borrow`.
    Load {
        place: Place,
        offsets: Option<Shape>,
        may_borrow: bool,
    },
    /// Loads from a table of `len` elements that starts at the same place all over the tile.
    Lookup {
        operand: usize,
        start: Linear,
        len: usize,
        /// Whether the elements are `f32` that a second argument multiplies.
        is_scaled: bool,
    },
    Search {
        operand: usize,
        len: usize,
    },
    /// Has the next instruction compute its result right where it will be stored, if it can.
    Aim(Place),
    /// Arguments: the offsets, the elements, the conditions.
    Store {
        place: Place,
        offsets: Option<Shape>,
        is_conditional: bool,
    },
    Trap(u32),
    /// Updates the accumulators from the terms, and for an argmax, a second argument of places.
    Fold {
        folder: Folder,
        identity: Scalar,
        direction: Direction,
    },
}

/// Which sides of a block of terms a fold runs along.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Neither,
    AlongRows,
    DownColumns,
    Both,
}
