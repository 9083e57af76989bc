//! Chooses the part of a nest that one block holds: some trips of at most two loops.

use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Nest, Source, Step};

use crate::pattern::Rescale;

/// The elements of the smallest block. A dozen blocks of `f32` fit the first-level cache.
pub const BLOCK: usize = 768;
/// The longest row that is kept whole, so that its stages share what they compute.
const WHOLE_ROW: usize = 8192;

/// The trips of one loop that a tile spans.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub along: usize,
    pub len: usize,
}

/// A rectangle of points. Its columns are neighbours in a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tile {
    pub rows: Option<Side>,
    pub columns: Option<Side>,
}

/// Which sides of the tile a value varies along. Its block holds just those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub rows: bool,
    pub columns: bool,
}

/// The elements of a block that are in use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Area {
    pub rows: usize,
    pub columns: usize,
    /// The distance between rows.
    pub pitch: usize,
}

impl Shape {
    pub fn union(self, other: Self) -> Self {
        Self { rows: self.rows || other.rows, columns: self.columns || other.columns }
    }

    /// Its place in the result of [`Tile::areas`].
    pub fn index(self) -> usize {
        usize::from(self.rows) * 2 + usize::from(self.columns)
    }
}

impl Area {
    /// The elements from the first to the last.
    pub fn span(self) -> usize {
        (self.rows - 1) * self.pitch + self.columns
    }
}

impl Tile {
    /// Rows and columns along the given loops.
    pub fn new(rows: Option<(usize, usize)>, columns: Option<(usize, usize)>) -> Self {
        let side = |(along, len)| Side { along, len };
        Self { rows: rows.map(side), columns: columns.map(side) }
    }

    /// Some pixels of a row, each with all its channels if there is a loop over those.
    pub fn of_pixels(pixels: (usize, usize), channels: Option<(usize, usize)>) -> Self {
        Self::new(channels.and(Some(pixels)), channels.or(Some(pixels)))
    }

    pub fn choose(nest: &Nest) -> Self {
        let is_ordered = nest.folds.iter().any(|fold| fold.step == Step::Ordered);
        let loops =
            usize::from(nest.segments.is_some())..if is_ordered { nest.outer } else { nest.extents.len() };
        let varying = nest.varying(nest.inner());
        let loads = nest.body.sources().filter(|(id, _)| nest.folds.is_empty() || varying[id.index()]);
        let loads: Vec<_> =
            loads.filter_map(|(id, _)| Some((&nest.body[id].args, nest.as_load(id)?))).collect();
        // Roughly the cycles for each point, if the columns run along `l`.
        let cost = |l: usize| {
            let gathered = nest.varying(l..l + 1);
            let is_scattered = |access: &Access| !(0..=1).contains(&access.address.steps[l]);
            let slow_loads = (loads.iter()).filter(|(args, access)| {
                is_scattered(access) || args.iter().any(|arg| gathered[arg.index()])
            });
            let stores = nest.stores.iter().filter(|store| nest.folds.is_empty() || nest.sweeps(store));
            let slow =
                slow_loads.count() * 2 + stores.filter(|store| is_scattered(&store.access)).count() * 3;
            // Short rows that follow one another are folded as long ones.
            let is_flat = matches!(&loads[..], [(_, load)] if load.address.steps[nest.outer..] == [nest.extents[l] as i64]);
            let per_row = if l >= nest.outer {
                16.0
            } else if is_flat {
                1.0
            } else {
                8.0
            };
            slow as f32 + per_row / nest.extents[l] as f32
        };
        let Some(along) = loops.clone().rev().min_by(|&a, &b| cost(a).total_cmp(&cost(b))) else {
            return Self::default();
        };
        let extent = nest.extents[along];
        let is_staged =
            nest.folds.iter().any(|fold| fold.stage > 0) || nest.stores.iter().any(|s| nest.sweeps(s));
        // Columns that cross the rows of an operand come in short runs, so that each line is used up.
        let crossed = loads.iter().filter(|(_, access)| access.address.steps[along].abs() > 16).find_map(
            |(_, access)| {
                loops.clone().find(|&l| access.address.steps[l] == 1 && l < nest.outer && along < nest.outer)
            },
        );
        // A short body keeps few blocks, and spends more of its time between them.
        let only_folds = matches!(&nest.folds[..], [fold] if nest.as_load(fold.term).is_some_and(|load| load.address.steps[along] == 1));
        let is_in_loop = |(id, _): &(NodeId, _)| nest.folds.is_empty() || is_staged || varying[id.index()];
        let nodes = match nest.body.iter().filter(is_in_loop).count() {
            few @ ..=2 => few,
            _ => nest.body.len(),
        };
        let rescales = nest.stores.iter().any(|store| Rescale::find(&nest.body, store.value).is_some());
        let block = BLOCK
            * match nodes {
                1 if only_folds && !is_staged && extent <= 8 * BLOCK => 64,
                // One operation from operands to the result needs no block at all.
                2 | 3
                    if nest.extents.len() == 1
                        && nest.folds.is_empty()
                        && loads.len() == nodes - 1
                        && loads.iter().all(|(args, load)| args.is_empty() && load.address.steps == [1]) =>
                {
                    32
                }
                0..=4 => 8,
                5..=16 if rescales => 6,
                5..=16 => 3,
                _ => 2,
            };
        let most = match crossed {
            Some(_) => 48,
            None if along >= nest.outer && (is_staged || loads.len() == 1 && nodes <= 4) => WHOLE_ROW,
            None => block,
        };
        let columns = if extent <= most { extent } else { vector_part(extent, most.min(block)) };
        // Folds take rows a few at a time.
        let room = match block / columns {
            room @ 32.. => room / 16 * 16,
            room @ 8.. => room / 4 * 4,
            room => room,
        };
        let is_whole = columns == extent && !(nest.segments.is_some() && along == nest.outer);
        let is_dense = |l: usize| loads.iter().any(|(_, access)| access.address.steps[l] == columns as i64);
        let rows = (loops.filter(|&l| l != along && (l < nest.outer || along < nest.outer || is_whole)))
            .max_by_key(|&l| {
                (Some(l) == crossed, nest.extents[l].min(room).min(128), is_dense(l), l < nest.outer)
            })
            .filter(|_| room > 1);
        Self::new(rows.map(|l| (l, nest.extents[l].min(room))), Some((along, columns)))
    }

    /// The trips of loop `l` that it spans.
    pub fn len(&self, l: usize) -> usize {
        [self.rows, self.columns]
            .into_iter()
            .flatten()
            .find(|side| side.along == l)
            .map_or(1, |side| side.len)
    }

    /// The shape of a value that the loops in the set `loops` change.
    pub fn shape(&self, loops: u64) -> Shape {
        let varies = |side: Option<Side>| side.is_some_and(|side| loops >> side.along & 1 == 1);
        Shape { rows: varies(self.rows), columns: varies(self.columns) }
    }

    /// The loops along the rows and the columns of a block. One with a single side is a single row.
    pub fn loops(&self, shape: Shape) -> [Option<usize>; 2] {
        let [rows, columns] = [(self.rows, shape.rows), (self.columns, shape.columns)]
            .map(|(side, varies)| side.filter(|_| varies).map(|side| side.along));
        if columns.is_some() { [rows, columns] } else { [None, rows] }
    }

    /// The area of each shape, where the tile is cut to `rows` and `columns`.
    #[inline]
    pub fn areas(&self, rows: usize, columns: usize) -> [Area; 4] {
        let single_row = |columns| Area { rows: 1, columns, pitch: columns };
        let pitch = self.columns.map_or(1, |side| side.len);
        [single_row(1), single_row(columns), single_row(rows), Area { rows, columns, pitch }]
    }

    /// The area of each shape in a whole tile.
    pub fn whole_areas(&self) -> [Area; 4] {
        self.areas(self.rows.map_or(1, |side| side.len), self.columns.map_or(1, |side| side.len))
    }
}

/// The length of equal parts of `extent` that are at most about `most` long and hold whole vectors.
fn vector_part(extent: usize, most: usize) -> usize {
    crate::loops::even_part(extent, most).next_multiple_of(if most >= 256 { 64 } else { 16 })
}

/// The set of loops that a source reads the index of.
pub fn loops_of(source: &Source) -> u64 {
    source.affines().iter().flat_map(|affine| affine.loops()).fold(0, |set, l| set | 1 << l)
}
