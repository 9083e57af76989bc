//! A sparse tensor as a stack of levels: walking it, finding an entry in it, and building it.
//!
//! Its arrays are those of [`SparseTensor`](crate::host::SparseTensor). Its *entries* are a [`Table`] with a
//! column of coordinates for each dimension, and then one of values.

use std::sync::Arc;

use super::presence::entry;
use super::table::{Key, Table, is_nonzero, starts_run};
use crate::Result;
use crate::lower::Lowerer;
use crate::lower::array::{Array, Contents};
use crate::lower::build::require;
use crate::lower::num::{Num, Parts};
use crate::mlir::{Element, Encoding, Level, LevelCoordinate, LevelFormat};
use crate::scalar::ScalarType::{I32, I64};
use crate::scalar::{BinaryOp, UnaryOp};

#[derive(Clone)]
pub(in crate::lower) struct Sparse<'g> {
    pub encoding: Arc<Encoding>,
    pub shape: Vec<Num<'g>>,
    pub(super) levels: Vec<Stored<'g>>,
    pub values: Array<'g>,
    /// What `tensor.insert` has added since the last `sparse_tensor.load`. The columns may be longer than
    /// the table.
    pub(super) pending: Option<Table<'g>>,
}

/// The arrays of one level.
#[derive(Clone)]
pub(super) struct Stored<'g> {
    pub positions: Option<Array<'g>>,
    pub coordinates: Option<Array<'g>>,
    /// How many places the level has.
    pub places: Num<'g>,
}

impl Level {
    /// How many coordinates it has in a tensor of `shape`.
    pub(super) fn extent<'g>(&self, shape: &[Num<'g>]) -> Num<'g> {
        match self.coordinate {
            LevelCoordinate::Whole => shape[self.dimension],
            LevelCoordinate::Block(size) => shape[self.dimension] / size,
            LevelCoordinate::InBlock(size) => shape[self.dimension].like(size),
        }
    }

    /// Its coordinate, from its dimension's.
    fn key<'g>(&self, coordinate: Num<'g>) -> Num<'g> {
        match self.coordinate {
            LevelCoordinate::Whole => coordinate,
            LevelCoordinate::Block(size) => coordinate.binary(BinaryOp::DivUnsigned, size),
            LevelCoordinate::InBlock(size) => coordinate.binary(BinaryOp::RemUnsigned, size),
        }
    }

    /// What its coordinate `key` adds to its dimension's.
    pub(super) fn part<'g>(&self, key: Num<'g>) -> Num<'g> {
        if let LevelCoordinate::Block(size) = self.coordinate { key * size } else { key }
    }

    /// How many places each parent has, for a level with no positions.
    pub(super) fn fanout<'g>(&self, shape: &[Num<'g>]) -> Num<'g> {
        match self.format {
            LevelFormat::Structured(kept) => shape[0].like(kept),
            LevelFormat::Singleton => shape[0].like(1),
            _ => self.extent(shape),
        }
    }
}

impl<'g> Sparse<'g> {
    /// Its positions and coordinates, level by level.
    pub(super) fn arrays(&self) -> impl Iterator<Item = &Array<'g>> {
        self.levels.iter().flat_map(|level| level.positions.iter().chain(&level.coordinates))
    }

    /// The first place in level `l` under the place `parent` of the level above, as an `I32`.
    pub(super) fn first_child(&self, l: usize, parent: Num<'g>) -> Num<'g> {
        match &self.levels[l].positions {
            Some(positions) => positions.at(&[parent]),
            None => (parent * self.encoding.levels[l].fanout(&self.shape).to(parent.ty())).to(I32),
        }
    }

    /// The element `at`, marked with whether it is stored.
    pub(in crate::lower) fn locate(&self, at: &[Num<'g>]) -> Parts<'g> {
        let graph = self.values.graph;
        // The places that agree with `at` so far: several while in a list of tuples, and none once it is absent.
        let mut range = [0, 1].map(|end| graph.constant(end));
        for (l, level) in self.encoding.levels.iter().enumerate() {
            let (key, children) =
                (level.key(at[level.dimension].to(I32)), range.map(|parent| self.first_child(l, parent)));
            range = match &self.levels[l].coordinates {
                Some(coordinates) if level.unique => {
                    let place = coordinates.search(key, children);
                    [
                        place,
                        place + (place.lt(children[1]) & coordinates.at(&[place]).eq(key)).unsigned_to(I32),
                    ]
                }
                Some(coordinates) => [0, 1].map(|step| coordinates.search(key + step, children)),
                None => {
                    let is_there = range[0].lt(range[1]);
                    let place = children[0] + is_there.select(key, 0);
                    [place, place + is_there.unsigned_to(I32)]
                }
            };
        }
        let is_all_dense = self.levels.iter().all(|level| level.coordinates.is_none());
        entry(range[0].lt(range[1]) | graph.constant(is_all_dense), &self.values.get(&range[..1]))
    }
}

impl<'g> Lowerer<'g> {
    /// For the places of its first `depth` levels: how many there are, and a function from one to its
    /// coordinate in each dimension that those levels index.
    pub(super) fn walk(
        &mut self,
        sparse: &Sparse<'g>,
        depth: usize,
    ) -> Result<(Num<'g>, impl Fn(Num<'g>) -> Vec<Option<Num<'g>>> + use<'g>)> {
        let mut parents = Vec::new();
        for stored in &sparse.levels[..depth] {
            parents.push(
                stored
                    .positions
                    .as_ref()
                    .map(|positions| self.column(stored.places, |place| positions.segment_of(place)))
                    .transpose()?,
            );
        }
        let (places, sparse) =
            (depth.checked_sub(1).map_or(self.graph.index(1), |l| sparse.levels[l].places), sparse.clone());
        Ok((places, move |mut place: Num<'g>| {
            let mut at: Vec<Option<Num>> = vec![None; sparse.shape.len()];
            for (l, level) in sparse.encoding.levels[..depth].iter().enumerate().rev() {
                let divided = |op| place.to(I32).binary(op, level.fanout(&sparse.shape).to(I32));
                let key = match &sparse.levels[l].coordinates {
                    Some(coordinates) => coordinates.at(&[place]),
                    None if l == 0 => place,
                    None => divided(BinaryOp::RemUnsigned),
                };
                let part = level.part(key);
                at[level.dimension] =
                    Some(at[level.dimension].map_or(part, |inside| part.to(I32) + inside.to(I32)));
                place = match &parents[l] {
                    Some(parents) => parents.at(&[place]),
                    None if level.format == LevelFormat::Singleton => place,
                    None => divided(BinaryOp::DivUnsigned),
                };
            }
            at
        }))
    }

    /// Its entries, in storage order.
    pub(super) fn entries(&mut self, sparse: &Sparse<'g>) -> Result<Table<'g>> {
        let (rows, coordinates) = self.walk(sparse, sparse.levels.len())?;
        let column = |d: usize| self.column(rows, |row| coordinates(row)[d].unwrap_or(row)).map(Some);
        let mut columns = (0..sparse.shape.len()).map(column).collect::<Result<Vec<_>>>()?;
        columns.push(Some(sparse.values.clone()));
        Ok(Table { rows, columns })
    }

    /// The entries of a dense tensor that are not zero.
    pub(super) fn nonzero_entries(&mut self, array: &Array<'g>) -> Result<Table<'g>> {
        let flat = self.snapshot(array)?.reshaped(vec![array.len()]);
        let [places, _] = self.rows_where(flat.len(), |place| is_nonzero(&flat.get(&[place])))?;
        let mut columns = self.unflattened(places.len(), &array.shape, |row| places.at(&[row]))?;
        columns.push(Some(self.generate(array.element, &places.shape, |row| flat.get(&[places.at(row)]))?));
        Ok(Table { rows: places.len(), columns })
    }

    /// A column for each axis of `shape`, from each row's place in row-major order.
    pub(super) fn unflattened(
        &mut self,
        rows: Num<'g>,
        shape: &[Num<'g>],
        place: impl Fn(Num<'g>) -> Num<'g>,
    ) -> Result<Vec<Option<Array<'g>>>> {
        (0..shape.len())
            .map(|d| self.column(rows, |row| coordinate_along(d, shape, place(row))).map(Some))
            .collect()
    }

    pub(super) fn dense_of(&mut self, entries: &Table<'g>, shape: &[Num<'g>]) -> Result<Array<'g>> {
        self.scattered(&entries[shape.len()], shape, |row| {
            (0..shape.len()).map(|d| entries[d].at(&[row])).collect()
        })
    }

    pub(in crate::lower) fn densified(&mut self, sparse: &Sparse<'g>) -> Result<Array<'g>> {
        let entries = self.entries(sparse)?;
        self.dense_of(&entries, &sparse.shape)
    }

    /// The coordinates in each level, of a table that has a column for each of their dimensions.
    pub(super) fn level_keys(
        &mut self,
        table: &Table<'g>,
        levels: &[Level],
        shape: &[Num<'g>],
    ) -> Result<Vec<Key<'g>>> {
        let key = |level: &Level| {
            Ok((
                self.column(table.rows, |row| level.key(table[level.dimension].at(&[row])))?,
                level.extent(shape),
            ))
        };
        levels.iter().map(key).collect()
    }

    /// The rows in order of their coordinates in `levels`; equal ones keep their order.
    pub(super) fn sorted_by_levels(
        &mut self,
        table: &Table<'g>,
        levels: &[Level],
        shape: &[Num<'g>],
    ) -> Result<Table<'g>> {
        let keys = self.level_keys(table, levels, shape)?;
        let Some([first_keys, order]) = self.sort(&keys)? else { return Ok(table.clone()) };
        let mut sorted = self.picked(table, &order)?;
        if levels[0].coordinate == LevelCoordinate::Whole {
            sorted.columns[levels[0].dimension] = Some(first_keys);
        }
        Ok(sorted)
    }

    /// Stores entries that are distinct. They are already in order of the levels `order`, which may be none.
    pub(super) fn stored(
        &mut self,
        entries: &Table<'g>,
        order: &[Level],
        encoding: &Arc<Encoding>,
        shape: &[Num<'g>],
    ) -> Result<Sparse<'g>> {
        let entries = self.sorted_by_levels(
            entries,
            &encoding.levels[..levels_to_sort(&encoding.levels, order)],
            shape,
        )?;
        let keys: Vec<Array> =
            self.level_keys(&entries, &encoding.levels, shape)?.into_iter().map(|(key, _)| key).collect();

        // Each entry's place in the level built last.
        let (mut places, mut count) = (self.column(entries.rows, |row| row.like(0))?, self.graph.index(1));
        let (mut levels, mut is_one_each) = (Vec::new(), false);
        for (l, (level, key)) in encoding.levels.iter().zip(&keys).enumerate() {
            let (extent, mut stored) = (
                level.extent(shape),
                Stored { positions: None, coordinates: None, places: count * level.fanout(shape) },
            );
            match level.format {
                LevelFormat::Dense | LevelFormat::Batch => {
                    places =
                        self.column(entries.rows, |row| places.at(&[row]) * extent.to(I32) + key.at(&[row]))?;
                    is_one_each = false;
                }
                LevelFormat::Singleton if is_one_each => stored.coordinates = Some(key.clone()),
                LevelFormat::Singleton => {
                    stored.coordinates = Some(self.column(count, |place| key.at(&[places.rank_of(place)]))?)
                }
                LevelFormat::Structured(kept) => {
                    stored.coordinates =
                        Some(self.structured_level(&mut places, key, count, kept, extent)?);
                    is_one_each = false;
                }
                LevelFormat::Compressed | LevelFormat::LooseCompressed => {
                    let mut own =
                        Table { rows: entries.rows, columns: vec![Some(places.clone()), Some(key.clone())] };
                    is_one_each = encoding.end_of_tuple(l) == keys.len();
                    if !is_one_each {
                        let tuple =
                            [std::slice::from_ref(&places), &keys[l..encoding.end_of_tuple(l)]].concat();
                        let [firsts, before] =
                            self.rows_where(entries.rows, |row| starts_run(&tuple, row))?;
                        own = self.picked(&own, &firsts)?;
                        places = self.column(entries.rows, |row| before.at(&[row + 1]) - 1)?;
                    }
                    stored = Stored {
                        positions: Some(self.positions_of(&own[0], count)?),
                        coordinates: Some(own[1].clone()),
                        places: own.rows,
                    };
                }
            }
            count = stored.places;
            levels.push(stored);
        }
        let values = &entries[shape.len()];
        let values = if is_one_each {
            values.clone()
        } else {
            self.scattered(values, &[count], |row| vec![places.at(&[row])])?
        };
        self.checked(Sparse {
            encoding: Arc::clone(encoding),
            shape: shape.into(),
            levels,
            values,
            pending: None,
        })
    }

    /// Stores entries in any order, adding up those that repeat.
    pub(super) fn summed(
        &mut self,
        entries: &Table<'g>,
        encoding: &Arc<Encoding>,
        shape: &[Num<'g>],
    ) -> Result<Sparse<'g>> {
        let (entries, rank) = (self.sorted_by_levels(entries, &encoding.levels, shape)?, shape.len());
        let (mut distinct, positions) =
            self.runs(&entries, &(0..rank).map(|d| entries[d].clone()).collect::<Vec<_>>())?;
        let (run, row) = self.segment_loops(&positions, entries.rows);
        let sum: Parts = entries[rank]
            .get(&[row])
            .iter()
            .map(|&part| self.reduce(BinaryOp::Add, part).to(part.ty()))
            .collect();
        distinct.columns[rank] = Some(self.store(entries[rank].element, &[distinct.rows], &[run], sum)?);
        self.stored(&distinct, &encoding.levels, encoding, shape)
    }

    /// The coordinates of a level that keeps `kept` of each group of `size`, filled up with the first unused ones.
    fn structured_level(
        &mut self,
        places: &mut Array<'g>,
        key: &Array<'g>,
        groups: Num<'g>,
        kept: i64,
        size: Num<'g>,
    ) -> Result<Array<'g>> {
        crate::ensure!(
            size.known().is_some_and(|size| size < 32),
            Unsupported,
            "a structured level over {size} coordinates is not supported"
        );
        let positions = self.positions_of(places, groups)?;
        let (group, row) = self.segment_loops(&positions, key.len());
        let ones = |mask: Num<'g>| mask.unary(UnaryOp::CountOnes);
        let used = self.reduce(BinaryOp::Or, self.graph.constant(1) << key.at(&[row]));
        self.assert(ones(used).le(kept), || {
            format!("a group has more entries than the {kept} of {size} that the encoding keeps")
        });
        let filled = (0..kept).fold(used, |mask, _| ones(mask).lt(kept).select(mask | (mask + 1), mask));
        let masks = self.store(I32, &[groups], &[group], filled)?;
        *places = self.column(key.len(), |row| {
            let group = places.at(&[row]);
            group * kept + ones(masks.at(&[group]) & ((group.like(1) << key.at(&[row])) - 1))
        })?;
        let coordinates = self.generate(I32, &[groups, groups.like(kept)], |at| {
            let from_slot = (0..kept).fold(masks.at(&at[..1]), |mask, slot| {
                at[1].to(I32).gt(slot).select(mask & (mask - 1), mask)
            });
            from_slot.unary(UnaryOp::TrailingZeros)
        })?;
        Ok(coordinates.reshaped(vec![groups * kept]))
    }

    /// Starts a nest over the segments of `rows` rows. Gives the segment and the row.
    pub(super) fn segment_loops(&mut self, positions: &Array<'g>, rows: Num<'g>) -> (Num<'g>, Num<'g>) {
        self.nest.segments = Some(positions.planes[0]);
        (
            self.add_loop(self.graph.of_poly(&(positions.len() - 1).host_poly()), false),
            self.add_loop(rows, true),
        )
    }

    /// `sparse`, checked against the sizes of its blocks and the widths of its positions and coordinates.
    pub(super) fn checked(&mut self, sparse: Sparse<'g>) -> Result<Sparse<'g>> {
        let Encoding { position_width, coordinate_width, .. } = *sparse.encoding;
        for (level, stored) in sparse.encoding.levels.iter().zip(&sparse.levels) {
            let (extent, places) = (sparse.shape[level.dimension], stored.places);
            require!(self, extent.le(i64::from(i32::MAX)), "an extent of {extent} does not fit 32 bits");
            if let LevelCoordinate::Block(size) = level.coordinate {
                require!(self, (extent % size).eq(0), "blocks of {size} do not divide an extent of {extent}");
            }
            if stored.positions.is_some() && matches!(position_width, 8 | 16) {
                self.assert(places.lt(1 << position_width), || {
                    format!("a position of {places} does not fit the encoding's {position_width} bits")
                });
            }
            let may_overflow = matches!(coordinate_width, 8 | 16)
                && !level.extent(&sparse.shape).le(1 << coordinate_width).is_surely(true);
            if let Some(coordinates) = stored.coordinates.as_ref().filter(|_| may_overflow) {
                let at = self.outer(&coordinates.shape);
                self.assert(coordinates.at(&at).lt(1 << coordinate_width), || {
                    format!("a coordinate does not fit the encoding's {coordinate_width} bits")
                });
                self.emit([]);
            }
        }
        Ok(sparse)
    }

    /// A sparse tensor with no entry. All that it stores are the zeros of dense levels.
    pub(in crate::lower) fn empty_sparse(
        &mut self,
        element: Element,
        encoding: &Arc<Encoding>,
        shape: &[Num<'g>],
    ) -> Result<Sparse<'g>> {
        let entries = self.no_entries(element, shape.len())?;
        let mut sparse = self.stored(&entries, &encoding.levels, encoding, shape)?;
        sparse.values.contents = Contents::Undefined;
        Ok(sparse)
    }

    pub(super) fn no_entries(&mut self, element: Element, rank: usize) -> Result<Table<'g>> {
        let (rows, types) = (self.graph.index(0), std::iter::repeat_n(I32.into(), rank).chain([element]));
        Ok(Table {
            rows,
            columns: types.map(|element| self.empty(element, &[rows]).map(Some)).collect::<Result<_>>()?,
        })
    }
}

/// Coordinate `d` of the element at `place` in row-major order.
pub(super) fn coordinate_along<'g>(d: usize, shape: &[Num<'g>], place: Num<'g>) -> Num<'g> {
    if shape.len() == 1 {
        return place;
    }
    let outer = place.binary(BinaryOp::DivUnsigned, place.graph.product(&shape[d + 1..]).to(place.ty()));
    if d == 0 { outer } else { outer.binary(BinaryOp::RemUnsigned, shape[d].to(place.ty())) }.to(I64)
}

/// By how many of the first `wanted` levels a stable sort must go, if the rows are in order of `given`.
pub(super) fn levels_to_sort(wanted: &[Level], given: &[Level]) -> usize {
    let key = |level: &Level| (level.dimension, level.coordinate);
    let suffices = |sorted: &usize| {
        let (first, rest) = wanted.split_at(*sorted);
        given
            .iter()
            .map(key)
            .filter(|given| !first.iter().any(|level| key(level) == *given))
            .take(rest.len())
            .eq(rest.iter().map(key))
    };
    (0..wanted.len()).find(suffices).unwrap_or(wanted.len())
}
