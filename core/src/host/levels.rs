//! What the arrays of a sparse encoding must hold, and checks of arrays that come from outside.

use crate::backend::MAX_ELEMENTS;
use crate::mlir::{Encoding, Level, LevelCoordinate, LevelFormat};
use crate::{Result, bail, ensure};

/// What one array of a level must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrayRule {
    /// Numbers that rise from 0 to this one.
    Positions(usize),
    /// Numbers below this one.
    Coordinates(usize),
}

impl Level {
    /// How many coordinates the level has in a tensor of `shape`.
    pub(super) fn size(&self, shape: &[usize]) -> Result<usize> {
        let extent = shape[self.dimension];
        ensure!(extent <= MAX_ELEMENTS, Limit, "an extent of {extent} is past the limit of {MAX_ELEMENTS}");
        Ok(match self.coordinate {
            LevelCoordinate::Whole => extent,
            LevelCoordinate::InBlock(size) => size as usize,
            LevelCoordinate::Block(size) => {
                ensure!(
                    extent.is_multiple_of(size as usize),
                    Input,
                    "blocks of {size} do not divide an extent of {extent}"
                );
                extent / size as usize
            }
        })
    }
}

impl Encoding {
    /// Whether a well-formed tensor in this encoding is also one in `other`, with the same arrays.
    pub(super) fn serves_as(&self, other: &Self) -> bool {
        self == other || (self.levels == other.levels && !other.has_narrow_arrays())
    }

    /// Whether its declared widths refuse some `u32`s.
    pub(super) fn has_narrow_arrays(&self) -> bool {
        [self.position_width, self.coordinate_width].iter().any(|width| matches!(width, 8 | 16))
    }
}

/// Checks the lengths of a tensor's arrays. Gives each array's level and rule, and the number of values.
pub fn array_rules(
    shape: &[usize],
    encoding: &Encoding,
    lens: &[usize],
) -> Result<(Vec<(usize, ArrayRule)>, usize)> {
    ensure!(
        shape.len() == encoding.dimensions && lens.len() == encoding.array_count(),
        Input,
        "the encoding needs rank {} and {} arrays of positions and coordinates, not rank {} and {}",
        encoding.dimensions,
        encoding.array_count(),
        shape.len(),
        lens.len()
    );
    let (mut count, mut rules) = (1_usize, Vec::new());
    for (l, level) in encoding.levels.iter().enumerate() {
        let size = level.size(shape)?;
        count = match level.format {
            LevelFormat::Compressed | LevelFormat::LooseCompressed => {
                let (found, entries) = (lens[rules.len()], lens[rules.len() + 1]);
                ensure!(found == count + 1, Input, "level {l} needs {} positions, not {found}", count + 1);
                rules.push((l, ArrayRule::Positions(entries)));
                entries
            }
            LevelFormat::Singleton => count,
            LevelFormat::Structured(kept) => count.saturating_mul(kept as usize),
            LevelFormat::Dense | LevelFormat::Batch => count.saturating_mul(size),
        };
        check_places(l, count)?;
        if level.format.has_coordinates() {
            let found = lens[rules.len()];
            ensure!(found == count, Input, "level {l} needs {count} coordinates, not {found}");
            rules.push((l, ArrayRule::Coordinates(size)));
        }
    }
    Ok((rules, count))
}

pub(super) fn check_places(level: usize, count: usize) -> Result<()> {
    ensure!(
        count <= MAX_ELEMENTS,
        Limit,
        "level {level} would have {count} places, past the limit of {MAX_ELEMENTS}"
    );
    Ok(())
}

/// Checks a tensor's arrays. Tells whether its entries are distinct and in order, as kernels need them.
pub(super) fn check_arrays(
    shape: &[usize],
    encoding: &Encoding,
    arrays: &[&[u32]],
    values: usize,
) -> Result<bool> {
    let lens: Vec<usize> = arrays.iter().map(|array| array.len()).collect();
    let (rules, count) = array_rules(shape, encoding, &lens)?;
    ensure!(values == count, Input, "there must be {count} values, not {values}");
    for (&(l, rule), &array) in rules.iter().zip(arrays) {
        check_array(rule, array, encoding).map_err(|error| error.within(format_args!("level {l}")))?;
    }
    let is_ordered = |(place, &(l, rule)): (usize, _)| match rule {
        ArrayRule::Positions(_) => rises(arrays[place], &arrays[place + 1..][..encoding.end_of_tuple(l) - l]),
        ArrayRule::Coordinates(_) => !matches!(encoding.levels[l].format, LevelFormat::Structured(_)),
    };
    Ok(rules.iter().enumerate().all(is_ordered))
}

fn check_array(rule: ArrayRule, array: &[u32], encoding: &Encoding) -> Result<()> {
    let greatest = array.iter().fold(0, |greatest, &number| number.max(greatest));
    let (name, width) = match rule {
        ArrayRule::Positions(end) => {
            if let Some(place) = array.windows(2).position(|pair| pair[0] > pair[1]) {
                bail!(Input, "its positions decrease after place {place}");
            }
            ensure!(
                (array[0], greatest as usize) == (0, end),
                Input,
                "its positions run from {} to {greatest}, not from 0 to its {end} coordinates",
                array[0]
            );
            ("position", encoding.position_width)
        }
        ArrayRule::Coordinates(size) => {
            if greatest as usize >= size
                && let Some(entry) = array.iter().position(|&coordinate| coordinate as usize >= size)
            {
                bail!(Input, "entry {entry} has coordinate {}, but the level's size is {size}", array[entry]);
            }
            ("coordinate", encoding.coordinate_width)
        }
    };
    ensure!(
        !matches!(width, 8 | 16) || greatest < 1 << width,
        Input,
        "a {name} of {greatest} does not fit the encoding's {width} bits"
    );
    Ok(())
}

/// Whether the tuples of `lists` rise within each range of `positions`: whether they fall only where one starts.
fn rises(positions: &[u32], lists: &[&[u32]]) -> bool {
    let tuple = |entry: usize| lists.iter().map(move |list| list[entry]);
    let falls_at = |entry: &usize| tuple(entry - 1).ge(tuple(*entry));
    let falls = match lists {
        [list] => list.iter().zip(list.iter().skip(1)).map(|(a, b)| u32::from(a >= b)).sum::<u32>() as usize,
        _ => (1..lists[0].len()).filter(falls_at).count(),
    };
    let starts = positions.windows(2).filter(|range| 0 < range[0] && range[0] < range[1]);
    falls == starts.map(|range| range[0] as usize).filter(falls_at).count()
}
