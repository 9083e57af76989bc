//! A sparse tensor on the host, as the arrays of an encoding.
//!
//! Whatever widths an encoding declares, its arrays hold `u32`s. Each level has arrays of its own, and
//! its entries are in order and next to each other, so `loose_compressed` is stored as `compressed` and
//! `batch` as `dense`.

use super::entries::{Entries, scattered};
use super::levels::{check_arrays, check_places};
use super::{Tensor, zeroed};
use crate::mlir::{Encoding, Level, LevelCoordinate, LevelFormat};
use crate::{Result, ensure};

/// A sparse tensor in an encoding, checked to be well formed.
///
/// ```
/// # use tensel_core::{*, host::*, mlir::*, plan::Options};
/// let (csr, values) = (Encoding::csr(), Tensor::new([3], &[5, 6, 7])?);
/// let matrix = SparseTensor::from_arrays(vec![2, 3], &csr, vec![vec![0, 2, 3], vec![0, 2, 1]], values)?;
/// assert_eq!((matrix.shape(), matrix.encoding(), matrix.values().len()), (&[2, 3][..], &csr, 3));
/// assert_eq!(matrix.to_entries().coordinates, [[0, 0, 1], [0, 2, 1]]);
/// assert_eq!(SparseTensor::from_entries(&matrix.to_entries(), &csr)?.arrays(), matrix.arrays());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct SparseTensor {
    pub(super) shape: Vec<usize>,
    pub(super) encoding: Encoding,
    pub(super) arrays: Vec<Vec<u32>>,
    pub(super) values: Tensor,
}

impl Level {
    fn coordinate_of(&self, coordinate: u32) -> u32 {
        match self.coordinate {
            LevelCoordinate::Whole => coordinate,
            LevelCoordinate::Block(size) => coordinate / size as u32,
            LevelCoordinate::InBlock(size) => coordinate % size as u32,
        }
    }
}

/// The entries' numbers, in order of their `keys`: one list for each level. None if they are in order.
fn sorted_order(keys: &[Vec<u32>], count: usize) -> Result<Option<Vec<u32>>> {
    const DIGIT: u32 = 11;
    let is_sorted = |keys: &[Vec<u32>]| {
        let tuple = |entry: usize| keys.iter().map(move |list| list[entry]);
        (1..count).all(|entry| tuple(entry - 1).le(tuple(entry)))
    };
    // A radix sort starts from the last level, and need not touch those that are in order already.
    let unsorted = (0..keys.len()).take_while(|&first| !is_sorted(&keys[first..])).count();
    if unsorted == 0 {
        return Ok(None);
    }
    let (mut pairs, mut next) = (zeroed::<[u32; 2]>(count)?, zeroed(count)?);
    pairs.iter_mut().zip(0..).for_each(|([_, entry], number)| *entry = number);
    for list in keys[..unsorted].iter().rev() {
        pairs.iter_mut().for_each(|[key, entry]| *key = list[*entry as usize]);
        let bits = u32::BITS - list.iter().fold(0, |all, key| all | key).leading_zeros();
        for shift in (0..bits).step_by(DIGIT as usize) {
            let digit = |key: u32| (key >> shift) as usize % (1 << DIGIT);
            let mut starts = vec![0; (1 << DIGIT) + 1];
            list.iter().for_each(|&key| starts[digit(key) + 1] += 1);
            (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
            for &pair in &pairs {
                let start = &mut starts[digit(pair[0])];
                next[*start] = pair;
                *start += 1;
            }
            std::mem::swap(&mut pairs, &mut next);
        }
    }
    mapped(&pairs, |[_, entry]| entry).map(Some)
}

fn mapped<T: Copy>(list: &[T], map: impl Fn(T) -> u32) -> Result<Vec<u32>> {
    let mut numbers = zeroed(list.len())?;
    numbers.iter_mut().zip(list).for_each(|(number, &item)| *number = map(item));
    Ok(numbers)
}

impl SparseTensor {
    pub(super) fn trusted(
        shape: Vec<usize>,
        encoding: &Encoding,
        arrays: Vec<Vec<u32>>,
        values: Tensor,
    ) -> Self {
        Self { shape, encoding: encoding.clone(), arrays, values }
    }

    /// Stores `entries` in `encoding`.
    pub fn from_entries(entries: &Entries, encoding: &Encoding) -> Result<Self> {
        entries.check()?;
        ensure!(
            entries.shape.len() == encoding.dimensions,
            Input,
            "a tensor of rank {} does not fit an encoding of rank {}",
            entries.shape.len(),
            encoding.dimensions
        );
        let key = |level: &Level| {
            mapped(&entries.coordinates[level.dimension], |coordinate| level.coordinate_of(coordinate))
        };
        let (mut keys, len) =
            (encoding.levels.iter().map(key).collect::<Result<Vec<_>>>()?, entries.values.len());
        let order = sorted_order(&keys, len)?;
        if let Some(order) = &order {
            keys = keys
                .into_iter()
                .map(|list| mapped(order, |entry| list[entry as usize]))
                .collect::<Result<_>>()?;
        }

        // Each entry's place in the level built last, and how many places that has.
        let (mut places, mut count, mut arrays) = (zeroed::<u32>(len)?, 1_usize, Vec::new());
        for (l, (level, key)) in encoding.levels.iter().zip(&keys).enumerate() {
            let size = level.size(&entries.shape)?;
            match level.format {
                LevelFormat::Dense | LevelFormat::Batch => {
                    count = count.saturating_mul(size);
                    check_places(l, count)?;
                    places.iter_mut().zip(key).for_each(|(place, key)| *place = *place * size as u32 + key);
                }
                LevelFormat::Compressed | LevelFormat::LooseCompressed => {
                    let distinguishing = &keys[l..encoding.end_of_tuple(l)];
                    let (mut positions, mut coordinates, mut parent) =
                        (zeroed::<u32>(count + 1)?, Vec::with_capacity(len), None);
                    for entry in 0..len {
                        if parent.replace(places[entry]) != Some(places[entry])
                            || distinguishing.iter().any(|list| list[entry] != list[entry - 1])
                        {
                            positions[places[entry] as usize + 1] += 1;
                            coordinates.push(key[entry]);
                        }
                        places[entry] = coordinates.len() as u32 - 1;
                    }
                    (0..count).for_each(|parent| positions[parent + 1] += positions[parent]);
                    count = coordinates.len();
                    arrays.extend([positions, coordinates]);
                }
                LevelFormat::Singleton => {
                    let mut coordinates = zeroed(count)?;
                    places.iter().zip(key).for_each(|(&place, &key)| coordinates[place as usize] = key);
                    arrays.push(coordinates);
                }
                LevelFormat::Structured(kept) => {
                    check_places(l, count.saturating_mul(kept as usize))?;
                    arrays.push(structured_level(&mut places, key, count, [kept as usize, size])?);
                    count *= kept as usize;
                }
            }
        }
        let origin = |entry: usize| order.as_ref().map_or(entry, |order| order[entry] as usize);
        let places = places.iter().enumerate().map(|(entry, &to)| (to as usize, origin(entry)));
        let tensor = Self::trusted(
            entries.shape.clone(),
            encoding,
            arrays,
            scattered(vec![count], &entries.values, places, true)?,
        );
        // Only the declared widths can still be broken.
        if encoding.has_narrow_arrays() {
            tensor.check()?;
        }
        Ok(tensor)
    }

    /// A tensor from its own arrays: each level's positions and coordinates, where it has them, and the values.
    pub fn from_arrays(
        shape: Vec<usize>,
        encoding: &Encoding,
        arrays: Vec<Vec<u32>>,
        values: Tensor,
    ) -> Result<Self> {
        let tensor = Self::trusted(shape, encoding, arrays, values);
        ensure!(tensor.values.shape().len() == 1, Input, "the values must be a tensor of rank 1");
        // Going through the entries puts them in order, and adds up those that repeat.
        if tensor.check()? { Ok(tensor) } else { Self::from_entries(&tensor.to_entries(), encoding) }
    }

    fn check(&self) -> Result<bool> {
        let arrays: Vec<&[u32]> = self.arrays.iter().map(Vec::as_slice).collect();
        check_arrays(&self.shape, &self.encoding, &arrays, self.values.len())
    }

    /// Its extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How it is stored.
    pub fn encoding(&self) -> &Encoding {
        &self.encoding
    }

    /// Each level's positions and coordinates, where it has them.
    pub fn arrays(&self) -> &[Vec<u32>] {
        &self.arrays
    }

    /// The stored values.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The stored entries, in storage order.
    pub fn to_entries(&self) -> Entries {
        let mut coordinates = vec![vec![0_u32; self.values.len()]; self.shape.len()];
        let (mut places, mut arrays): (Vec<u32>, _) =
            ((0..self.values.len() as u32).collect(), self.arrays.iter().rev());
        for level in self.encoding.levels.iter().rev() {
            let size = level.size(&self.shape).unwrap_or(1) as u32;
            let scale = if let LevelCoordinate::Block(block) = level.coordinate { block as u32 } else { 1 };
            let stored = level.format.has_coordinates().then(|| arrays.next()).flatten();
            let (positions, mut parent) = (level.format.has_positions().then(|| arrays.next()).flatten(), 0);
            for (place, coordinate) in places.iter_mut().zip(&mut coordinates[level.dimension]) {
                *coordinate += scale * stored.map_or_else(|| *place % size, |stored| stored[*place as usize]);
                *place = match (level.format, positions) {
                    (_, Some(positions)) => {
                        parent += positions[parent + 1..].iter().take_while(|&&end| end <= *place).count();
                        parent as u32
                    }
                    (LevelFormat::Singleton, _) => *place,
                    (LevelFormat::Structured(kept), _) => *place / kept as u32,
                    _ => *place / size,
                };
            }
        }
        Entries { shape: self.shape.clone(), coordinates, values: self.values.clone() }
    }
}

/// The coordinates of a level that keeps `kept` of each `size`. A group with fewer entries is filled up
/// with its first unused coordinates.
fn structured_level(
    places: &mut [u32],
    key: &[u32],
    groups: usize,
    [kept, size]: [usize; 2],
) -> Result<Vec<u32>> {
    let (mut coordinates, mut first) = (zeroed(groups * kept)?, 0);
    for group in 0..groups {
        let end = first + places[first..].iter().take_while(|&&place| place as usize == group).count();
        let mut used = key[first..end].to_vec();
        used.dedup();
        ensure!(
            used.len() <= kept,
            Input,
            "group {group} has {} entries, but the encoding keeps {kept} of {size}",
            used.len()
        );
        let unused: Vec<u32> = (0..size as u32)
            .filter(|coordinate| !used.contains(coordinate))
            .take(kept - used.len())
            .collect();
        used.extend(unused);
        used.sort_unstable();
        (first..end).for_each(|entry| {
            places[entry] = (group * kept + used.partition_point(|&other| other < key[entry])) as u32
        });
        coordinates[group * kept..][..kept].copy_from_slice(&used);
        first = end;
    }
    Ok(coordinates)
}
