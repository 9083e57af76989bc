//! `#sparse_tensor.encoding`: a sparse tensor as a stack of levels.

use std::fmt;

use crate::{Result, ensure, join};

/// How a sparse tensor is stored.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// assert_eq!(Encoding::csr().array_count(), 2);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    /// The tensor's rank.
    pub dimensions: usize,
    /// Its levels, outermost first.
    pub levels: Vec<Level>,
    /// The bits that a position must fit, or 0 for any.
    pub position_width: u32,
    /// The bits that a coordinate must fit, or 0 for any.
    pub coordinate_width: u32,
}

/// One level of an [`Encoding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// The dimension that it indexes.
    pub dimension: usize,
    /// Which part of that dimension's coordinate.
    pub coordinate: LevelCoordinate,
    /// What it stores.
    pub format: LevelFormat,
    /// Whether a coordinate appears at most once under one parent.
    pub unique: bool,
    /// Whether the coordinates under one parent are in order.
    pub ordered: bool,
    /// Whether a singleton level has an array of its own, and does not interleave with its parent's.
    pub separate: bool,
}

/// How a level's coordinate follows from its dimension's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelCoordinate {
    /// It is the same.
    Whole,
    /// `d floordiv size`
    Block(i64),
    /// `d mod size`
    InBlock(i64),
}

/// What a level stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LevelFormat {
    /// Nothing: every coordinate is there.
    Dense,
    /// Like `Dense`, ahead of all other levels.
    Batch,
    /// A range of coordinates for each parent.
    Compressed,
    /// The same, with room allowed between the ranges.
    LooseCompressed,
    /// One coordinate for each parent.
    Singleton,
    /// This many coordinates for each parent, as the 2 of `structured[2, 4]`.
    Structured(i64),
}

impl LevelFormat {
    /// Whether it has a positions array.
    pub fn has_positions(self) -> bool {
        matches!(self, Self::Compressed | Self::LooseCompressed)
    }

    /// Whether it has a coordinates array.
    pub fn has_coordinates(self) -> bool {
        !matches!(self, Self::Dense | Self::Batch)
    }
}

impl Level {
    /// A unique, ordered level over a whole dimension.
    pub fn new(dimension: usize, format: LevelFormat) -> Self {
        Self {
            dimension,
            coordinate: LevelCoordinate::Whole,
            format,
            unique: true,
            ordered: true,
            separate: false,
        }
    }
}

impl Encoding {
    /// Compressed sparse rows. [`Type::encoding`](super::Type::encoding) gives any other.
    pub fn csr() -> Self {
        let levels = vec![Level::new(0, LevelFormat::Dense), Level::new(1, LevelFormat::Compressed)];
        Self { dimensions: 2, levels, position_width: 0, coordinate_width: 0 }
    }

    /// How many arrays of positions and coordinates its levels have.
    pub fn array_count(&self) -> usize {
        self.levels
            .iter()
            .map(|level| {
                usize::from(level.format.has_positions()) + usize::from(level.format.has_coordinates())
            })
            .sum()
    }

    /// The level after `l` and the singleton levels that follow it, which together are a list of tuples.
    #[doc(hidden)]
    pub fn end_of_tuple(&self, l: usize) -> usize {
        l + 1 + self.levels[l + 1..].iter().take_while(|level| level.format == LevelFormat::Singleton).count()
    }

    /// Checks MLIR's rules for encodings.
    pub(super) fn verify(&self) -> Result<()> {
        use LevelCoordinate::{Block, InBlock, Whole};
        use LevelFormat::{Batch, Singleton, Structured};
        for (name, width) in [("posWidth", self.position_width), ("crdWidth", self.coordinate_width)] {
            ensure!(
                [0, 8, 16, 32, 64].contains(&width),
                Invalid,
                "{name} must be 0, 8, 16, 32 or 64, not {width}"
            );
        }
        ensure!(!self.levels.is_empty(), Invalid, "an encoding needs at least one level");
        ensure!(
            self.levels.iter().all(|level| level.dimension < self.dimensions),
            Invalid,
            "a level indexes a dimension that the encoding does not have"
        );
        for dimension in 0..self.dimensions {
            let levels = self.levels.iter().filter(|level| level.dimension == dimension);
            let covered = match levels.map(|level| level.coordinate).collect::<Vec<_>>()[..] {
                [Whole] => true,
                [Block(a), InBlock(b)] => a == b && a > 0,
                _ => false,
            };
            ensure!(
                covered,
                Invalid,
                "the levels must cover dimension {dimension} once: whole, or as `floordiv` and then `mod` of one block size"
            );
        }
        for (l, level) in self.levels.iter().enumerate() {
            let parent = l.checked_sub(1).map(|parent| self.levels[parent].format);
            match level.format {
                Batch => ensure!(
                    parent.is_none_or(|format| format == Batch),
                    Invalid,
                    "batch levels must come first"
                ),
                Singleton => ensure!(
                    parent.is_some_and(|format| format.has_positions() || format == Singleton),
                    Invalid,
                    "a singleton level must follow a compressed or singleton one"
                ),
                Structured(kept) => ensure!(
                    l + 1 == self.levels.len()
                        && matches!(level.coordinate, InBlock(size) if (1..=size).contains(&kept)),
                    Invalid,
                    "a structured[n, m] level must come last, and index `d mod m` with n <= m"
                ),
                _ => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "d{}", self.dimension)?;
        let mut block = 0;
        match self.coordinate {
            LevelCoordinate::Whole => {}
            LevelCoordinate::Block(size) => write!(f, " floordiv {size}")?,
            LevelCoordinate::InBlock(size) => {
                block = size;
                write!(f, " mod {size}")?;
            }
        }
        match self.format {
            LevelFormat::Dense => f.write_str(" : dense"),
            LevelFormat::Batch => f.write_str(" : batch"),
            LevelFormat::Compressed => f.write_str(" : compressed"),
            LevelFormat::LooseCompressed => f.write_str(" : loose_compressed"),
            LevelFormat::Singleton => f.write_str(" : singleton"),
            LevelFormat::Structured(kept) => write!(f, " : structured[{kept}, {block}]"),
        }?;
        let properties = [(!self.unique, "nonunique"), (!self.ordered, "nonordered"), (self.separate, "soa")];
        let properties = join(properties.iter().filter(|(set, _)| *set).map(|(_, name)| name), ", ");
        if properties.is_empty() { Ok(()) } else { write!(f, "({properties})") }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dimensions = join((0..self.dimensions).map(|d| format!("d{d}")), ", ");
        write!(f, "#sparse_tensor.encoding<{{ map = ({dimensions}) -> ({})", join(&self.levels, ", "))?;
        for (name, width) in [("posWidth", self.position_width), ("crdWidth", self.coordinate_width)] {
            if width != 0 {
                write!(f, ", {name} = {width}")?;
            }
        }
        f.write_str(" }>")
    }
}
