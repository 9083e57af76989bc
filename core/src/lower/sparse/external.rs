//! A sparse tensor's arrays as MLIR lays them out: `assemble`, `disassemble`, and the ops that show them.

use std::sync::Arc;

use super::storage::{Sparse, Stored};
use super::table::Table;
use crate::lower::Lowerer;
use crate::lower::array::{Array, Contents, Slice};
use crate::lower::build::{Output, require};
use crate::lower::num::{Num, Parts};
use crate::lower::value::{Results, Value};
use crate::mlir::{Encoding, LevelFormat, Operation};
use crate::scalar::ScalarType::{I32, I64};
use crate::scalar::{BinaryOp, Cast};
use crate::{Result, bail, ensure};

/// One of MLIR's arrays.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Positions(usize),
    /// The coordinates of a level, interleaved with those of the following ones up to the second number.
    Coordinates(usize, usize),
}

pub(super) fn fields(encoding: &Encoding) -> Vec<Field> {
    let (mut fields, mut l) = (Vec::new(), 0);
    while let Some(level) = encoding.levels.get(l) {
        let interleaved = encoding.levels[l + 1..]
            .iter()
            .take_while(|next| next.format == LevelFormat::Singleton && !next.separate);
        let end = l + 1 + if level.format.has_positions() { interleaved.count() } else { 0 };
        fields.extend(level.format.has_positions().then_some(Field::Positions(l)));
        fields.extend(level.format.has_coordinates().then_some(Field::Coordinates(l, end)));
        l = end;
    }
    fields
}

fn batch_levels(encoding: &Encoding) -> usize {
    encoding.levels.iter().take_while(|level| level.format == LevelFormat::Batch).count()
}

impl<'g> Sparse<'g> {
    /// The extents of its batch levels.
    pub(super) fn batch_shape(&self) -> Vec<Num<'g>> {
        self.encoding.levels[..batch_levels(&self.encoding)]
            .iter()
            .map(|level| level.extent(&self.shape))
            .collect()
    }
}

impl<'g> Lowerer<'g> {
    /// A field's numbers as a vector. With batch levels, those of one batch follow another's.
    pub(super) fn field(&mut self, sparse: &Sparse<'g>, field: Field) -> Result<Array<'g>> {
        let array = match field {
            Field::Positions(l) => {
                let Some(positions) = &sparse.levels[l].positions else {
                    bail!(Invalid, "level {l} has no positions")
                };
                let batches = self.graph.product(&sparse.batch_shape());
                let parents = (positions.len() - 1) / batches;
                let is_loose = sparse.encoding.levels[l].format == LevelFormat::LooseCompressed;
                let shape = if is_loose {
                    [batches, parents, parents.like(2)]
                } else {
                    [batches, parents + 1, parents.like(1)]
                };
                self.generate(I32, &shape, |at| {
                    positions.at(&[at[0] * parents + at[1] + at[2]]) - positions.at(&[at[0] * parents])
                })?
            }
            Field::Coordinates(first, end) => {
                let lists: Option<Vec<Array>> =
                    sparse.levels[first..end].iter().map(|level| level.coordinates.clone()).collect();
                let Some(lists) = lists else { bail!(Invalid, "level {first} has no coordinates") };
                self.concatenate(
                    &lists
                        .iter()
                        .map(|list| list.reshaped(vec![list.len(), list.len().like(1)]))
                        .collect::<Vec<_>>(),
                    1,
                )?
            }
        };
        Ok(array.reshaped(vec![array.len()]))
    }

    pub(super) fn disassemble(&mut self, op: &Operation) -> Results<'g> {
        let sparse = self.sparse_operand(op, 0)?;
        ensure!(
            sparse.batch_shape().is_empty(),
            Unsupported,
            "taking apart a tensor with batch levels is not supported"
        );
        let mut arrays = fields(&sparse.encoding)
            .into_iter()
            .map(|field| self.field(&sparse, field))
            .collect::<Result<Vec<_>>>()?;
        arrays.push(sparse.values);
        let count = arrays.len();
        ensure!(
            op.operands.len() == count + 1 && op.results.len() == 2 * count,
            Invalid,
            "the encoding has {} arrays and the values",
            count - 1
        );
        let (mut filled, mut lengths) = (Vec::new(), Vec::new());
        for (place, array) in arrays.iter().enumerate() {
            let room = self.array(op, 1 + place)?;
            ensure!(
                room.element == array.element || (room.element.is_integer() && place + 1 < count),
                Invalid,
                "output {place} cannot be of {}",
                room.element
            );
            require!(
                self,
                array.len().le(room.len()),
                "output {place} has room for {} numbers, but needs {}",
                room.len(),
                array.len()
            );
            // What lies past the numbers is defined, so that the same call always gives the same result.
            let zeros = self.generate(room.element, &[room.len()], |_| room.zero())?;
            let rest = if matches!(room.contents, Contents::Undefined) {
                zeros
            } else {
                room.reshaped(vec![room.len()])
            };
            let numbers = self.generate(room.element, &array.shape, |at| {
                array.get(at).iter().map(|part| part.to(room.ty)).collect::<Parts>()
            })?;
            filled.push(
                self.insert_slice(
                    &rest,
                    &Slice::contiguous(vec![array.len().like(0)], &array.shape),
                    &numbers,
                )?
                .reshaped(room.shape)
                .into(),
            );
            let ty = self.result_type(op, count + place)?;
            let length = array.len().to(ty.element()?.storage()?);
            lengths.push(if ty.as_shaped().is_some() {
                self.generate(ty.element()?, &[], |_| length)?.into()
            } else {
                Value::from(length)
            });
        }
        Ok([filled, lengths].concat())
    }

    /// Copies the given arrays into tensel's layout, and checks all that a kernel will rely on.
    pub(super) fn assemble(&mut self, op: &Operation) -> Result<Sparse<'g>> {
        let (shape, Some(encoding)) =
            (self.result_shape(op, &[])?, &self.result_type(op, 0)?.shaped()?.encoding)
        else {
            bail!(Invalid, "its result must be sparse")
        };
        let fields = fields(encoding);
        ensure!(
            op.operands.len() == fields.len() + 1,
            Invalid,
            "the encoding needs {} arrays and the values, but {} operands were given",
            fields.len(),
            op.operands.len()
        );
        let batch_levels = batch_levels(encoding);
        let batches = self.graph.product(
            &encoding.levels[..batch_levels].iter().map(|level| level.extent(&shape)).collect::<Vec<_>>(),
        );
        let mut given = Vec::new();
        for place in 0..op.operands.len() {
            let array = self.array(op, place)?;
            ensure!(
                place == fields.len() || array.element.is_integer(),
                Invalid,
                "positions and coordinates must be integers"
            );
            require!(
                self,
                self.graph.product(&array.shape[..batch_levels.min(array.rank())]).eq(batches),
                "operand {place} must have {batches} batches"
            );
            given.push(
                array.reshaped(vec![
                    batches,
                    self.graph.product(&array.shape[batch_levels.min(array.rank())..]),
                ]),
            );
        }

        // For each place of the level built last: its batch, and its place among that batch's in the given arrays.
        let columns = vec![
            Some(self.column(batches, |batch| batch)?),
            Some(self.column(batches, |batch| batch.like(0))?),
        ];
        let (mut origins, mut levels) = (Table { rows: batches, columns }, Vec::new());
        let mut places = self.graph.index(1);
        for (l, level) in encoding.levels.iter().enumerate() {
            let mut stored =
                Stored { positions: None, coordinates: None, places: places * level.fanout(&shape) };
            if let Some(field) = fields.iter().position(|&field| field == Field::Positions(l)) {
                stored.positions = Some(self.assemble_positions(
                    &given[field],
                    level.format == LevelFormat::LooseCompressed,
                    &mut origins,
                )?);
                stored.places = origins.rows;
            } else if l >= batch_levels {
                origins.columns.push(None);
                origins = self.crossed(&origins, 2, level.fanout(&shape))?;
                origins.columns[1] = Some(self.column(origins.rows, |row| {
                    origins[1].at(&[row]) * level.fanout(&shape).to(I32) + origins[2].at(&[row])
                })?);
                origins.columns.pop();
            }
            for (array, field) in given.iter().zip(&fields) {
                let &Field::Coordinates(first, end) = field else { continue };
                if (first..end).contains(&l) {
                    let row = self.outer(&[origins.rows])[0];
                    let coordinate = self.given(
                        array,
                        &origins,
                        row,
                        |place| place * (end - first) as i64 + (l - first) as i64,
                        "coordinates",
                    )[0]
                    .cast(Cast::Unsigned, I64);
                    self.assert(coordinate.below(level.extent(&shape)), || {
                        format!("a coordinate of level {l} is not below its size, {}", level.extent(&shape))
                    });
                    stored.coordinates = Some(self.store(
                        I32,
                        &[origins.rows],
                        &[row],
                        coordinate.binary(BinaryOp::MinUnsigned, level.extent(&shape) - 1).to(I32),
                    )?);
                }
            }
            places = stored.places;
            levels.push(stored);
        }
        let (row, values) = (self.outer(&[origins.rows])[0], &given[fields.len()]);
        let value = self.given(values, &origins, row, |place| place, "values");
        let values = self.store(values.element, &[origins.rows], &[row], value)?;
        let sparse =
            self.checked(Sparse { encoding: Arc::clone(encoding), shape, levels, values, pending: None })?;
        self.in_order(sparse)
    }

    /// The element at `offset(place)` in a given array, for one row of `origins`.
    fn given(
        &mut self,
        array: &Array<'g>,
        origins: &Table<'g>,
        row: Num<'g>,
        offset: impl FnOnce(Num<'g>) -> Num<'g>,
        what: &str,
    ) -> Parts<'g> {
        let at = [origins[0].at(&[row]), offset(origins[1].at(&[row]))];
        self.assert(at[1].below(array.shape[1]), || format!("the levels reach past the end of the {what}"));
        array.load_checked(&at)
    }

    /// Gives a level's positions, and makes `origins` those of its places.
    fn assemble_positions(
        &mut self,
        given: &Array<'g>,
        is_loose: bool,
        origins: &mut Table<'g>,
    ) -> Result<Array<'g>> {
        let row = self.outer(&[origins.rows])[0];
        let [start, end] = [0, 1].map(|end| {
            self.given(given, origins, row, |place| place * (1 + i64::from(is_loose)) + end, "positions")[0]
                .cast(Cast::Unsigned, I64)
        });
        let is_valid = start.ge(0) & start.le(end) & end.le(i64::from(i32::MAX));
        self.assert(is_valid, || "the positions decrease".into());
        let (starts, counts) = (self.unwritten(I32, &[origins.rows])?, self.unwritten(I32, &[origins.rows])?);
        let outputs = [(&starts, start), (&counts, is_valid.select(end - start, 0))];
        self.emit(outputs.map(|(array, value)| Output::new(array, &[row], value.to(I32))));
        let (positions, places) = self.scan(origins.rows, |row| counts.at(&[row]))?;
        let parents = self.column(places, |place| positions.segment_of(place))?;
        *origins = self.picked(origins, &parents)?;
        origins.columns[1] = Some(self.column(places, |place| {
            let parent = [parents.at(&[place])];
            starts.at(&parent) + place.to(I32) - positions.at(&parent)
        })?);
        Ok(positions)
    }

    /// Sorts and merges what the encoding allows to be out of order or repeated, and refuses the rest.
    fn in_order(&mut self, sparse: Sparse<'g>) -> Result<Sparse<'g>> {
        let (entries, levels) = (self.entries(&sparse)?, &sparse.encoding.levels);
        if levels.iter().any(|level| !level.ordered) || levels.last().is_some_and(|level| !level.unique) {
            return self.summed(&entries, &sparse.encoding, &sparse.shape);
        }
        let keys = self.level_keys(&entries, levels, &sparse.shape)?;
        let row = self.outer(&[(entries.rows - 1).max(0)])[0];
        let rises = keys.iter().rev().fold(self.graph.constant(false), |later, (key, _)| {
            let [this, next] = [row, row + 1].map(|row| key.at(&[row]));
            this.lt(next) | (this.eq(next) & later)
        });
        self.assert(rises, || "the coordinates are out of order or repeated".into());
        self.emit([]);
        Ok(sparse)
    }
}
