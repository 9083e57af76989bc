//! Converting, reshaping, slicing, padding and joining sparse tensors, by moving their entries.

use super::row_major_levels;
use super::storage::Sparse;
use super::table::{Table, is_nonzero};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::require;
use crate::lower::num::Num;
use crate::lower::tensor::axis;
use crate::lower::value::Value;
use crate::mlir::ops::Tensor;
use crate::mlir::{Blob, Level, Operation, Shaped};
use crate::scalar::ScalarType::{I32, I64};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, bail, ensure};

impl<'g> Lowerer<'g> {
    /// The stored entries of a sparse tensor, or the nonzero elements of a dense one.
    pub(super) fn any_entries(&mut self, value: &Value<'g>) -> Result<Table<'g>> {
        match value {
            Value::Sparse(sparse) => self.entries(sparse),
            Value::Array(array) => self.nonzero_entries(array),
            _ => bail!(Invalid, "expected a tensor"),
        }
    }

    /// Distinct entries, in order of `order`, as a tensor with the encoding of `ty` or none.
    fn tensor_of(
        &mut self,
        entries: &Table<'g>,
        order: &[Level],
        ty: &Shaped,
        shape: &[Num<'g>],
    ) -> Result<Value<'g>> {
        match &ty.encoding {
            Some(encoding) => {
                ensure!(
                    encoding.dimensions == shape.len(),
                    Invalid,
                    "a tensor of rank {} cannot have the type tensor<{ty}>",
                    shape.len()
                );
                self.stored(entries, order, encoding, shape).map(Value::Sparse)
            }
            None => self.dense_of(entries, shape).map(Value::Array),
        }
    }

    /// A tensor stored as `ty` says.
    pub(in crate::lower) fn recoded(&mut self, value: Value<'g>, ty: &Shaped) -> Result<Value<'g>> {
        let (shape, order) = match (&value, &ty.encoding) {
            (Value::Sparse(sparse), Some(encoding)) if sparse.encoding == *encoding => return Ok(value),
            (Value::Sparse(sparse), Some(encoding)) if sparse.encoding.levels == encoding.levels => {
                return self
                    .checked(Sparse { encoding: encoding.clone(), ..sparse.clone() })
                    .map(Value::Sparse);
            }
            (Value::Sparse(sparse), _) => (sparse.shape.clone(), sparse.encoding.levels.clone()),
            (Value::Array(array), Some(encoding)) => {
                let is_same_shape = |(listed, _): &&(Array, _)| {
                    listed.shape.iter().map(|n| n.id).eq(array.shape.iter().map(|n| n.id))
                };
                if let Some((_, entries)) = self.listed_constants.get(&array.planes[0]).filter(is_same_shape)
                {
                    return self.summed(&entries.clone(), encoding, &array.shape).map(Value::Sparse);
                }
                (array.shape.clone(), row_major_levels(array.rank()))
            }
            _ => return Ok(value),
        };
        let entries = self.any_entries(&value)?;
        self.tensor_of(&entries, &order, ty, &shape)
    }

    /// The tensor of a `sparse<...>` attribute.
    pub(in crate::lower) fn listed_constant(
        &mut self,
        ty: &Shaped,
        shape: &[Num<'g>],
        coordinates: &[i64],
        values: &Blob,
    ) -> Result<Value<'g>> {
        let rows =
            [self.graph.index((values.len() / ty.element.storage()?.size() / ty.element.parts()) as i64)];
        let column = |d: usize| {
            Blob::of(
                coordinates
                    .iter()
                    .skip(d)
                    .step_by(shape.len())
                    .map(|&at| Scalar::from_i64(ScalarType::I32, at)),
            )
        };
        let mut columns = (0..shape.len())
            .map(|d| self.constant(I32.into(), &rows, &column(d)).map(Some))
            .collect::<Result<Vec<_>>>()?;
        columns.push(Some(self.constant(ty.element, &rows, values)?));
        let entries = Table { rows: rows[0], columns };
        match &ty.encoding {
            Some(encoding) => self.summed(&entries, encoding, shape).map(Value::Sparse),
            None => {
                let array = self.dense_of(&entries, shape)?;
                self.listed_constants.insert(array.planes[0], (array.clone(), entries));
                Ok(array.into())
            }
        }
    }

    /// Replaces each coordinate `c` of dimension `d` by `moved(d, c)`.
    fn moved(&mut self, entries: &Table<'g>, moved: impl Fn(usize, Num<'g>) -> Num<'g>) -> Result<Table<'g>> {
        let mut table = entries.clone();
        for d in 0..entries.columns.len() - 1 {
            table.columns[d] = Some(self.column(entries.rows, |row| moved(d, entries[d].at(&[row])))?);
        }
        Ok(table)
    }

    /// A `tensor` op whose first operand is sparse, if it has a way that does not make that dense.
    pub(in crate::lower) fn sparse_tensor_op(
        &mut self,
        kind: Tensor,
        op: &'g Operation,
        sparse: &Sparse<'g>,
    ) -> Result<Option<Value<'g>>> {
        let (declared, rank) = (self.result_type(op, 0)?.shaped()?, sparse.shape.len());
        let is_blocked = sparse.levels.len() > rank;
        let order = if is_blocked { &[] } else { &sparse.encoding.levels[..] };
        let value = match kind {
            Tensor::CollapseShape | Tensor::ExpandShape | Tensor::Reshape => {
                let (shape, entries) =
                    (self.reshaped_extents(kind, op, &sparse.shape)?, self.entries(sparse)?);
                let place = |row: Num<'g>| {
                    (0..rank)
                        .fold(row.like(0), |place, d| place * sparse.shape[d] + entries[d].at(&[row]).to(I64))
                };
                let mut columns = self.unflattened(entries.rows, &shape, place)?;
                columns.push(Some(sparse.values.clone()));
                let is_row_major = !is_blocked && order.iter().map(|level| level.dimension).eq(0..rank);
                self.tensor_of(
                    &Table { columns, ..entries },
                    &row_major_levels(if is_row_major { shape.len() } else { 0 }),
                    declared,
                    &shape,
                )?
            }
            Tensor::ExtractSlice if declared.extents()?.len() == rank => {
                let slice = self.slice(op, 1)?;
                self.require_slice(&sparse.shape, &slice)?;
                let steps = &slice.steps;
                require!(
                    self,
                    self.graph.all(steps.iter().map(|step| step.gt(0))),
                    "the strides {steps:?} of a sparse slice must be positive"
                );
                let from_start = |d: usize, coordinate: Num<'g>| {
                    (coordinate - slice.offsets[d].to(I32), slice.steps[d].to(I32))
                };
                let entries = self.entries(sparse)?;
                let inside = self.filtered(&entries, |row| {
                    row.graph.all((0..rank).map(|d| {
                        let (distance, step) = from_start(d, entries[d].at(&[row]));
                        distance.ge(0) & (distance % step).eq(0) & (distance / step).below(slice.sizes[d])
                    }))
                })?;
                let entries = self
                    .moved(&inside, |d, coordinate| from_start(d, coordinate).0 / slice.steps[d].to(I32))?;
                self.tensor_of(&entries, order, declared, &slice.sizes)?
            }
            Tensor::Pad if self.pads_with_zero(op) => {
                let (low, high) =
                    (self.mixed(op, "static_low", op.group(1))?, self.mixed(op, "static_high", op.group(2))?);
                ensure!(
                    low.len() == rank && high.len() == rank,
                    Invalid,
                    "needs padding for both ends of {rank} axes"
                );
                self.require_extents(&[&low[..], &high].concat())?;
                let entries = self.entries(sparse)?;
                let entries = self.moved(&entries, |d, coordinate| coordinate + low[d].to(I32))?;
                self.tensor_of(
                    &entries,
                    order,
                    declared,
                    &(0..rank).map(|d| low[d] + sparse.shape[d] + high[d]).collect::<Vec<_>>(),
                )?
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn pads_with_zero(&self, op: &Operation) -> bool {
        let fill = op
            .regions
            .first()
            .and_then(|region| self.values.get(region.operations.last()?.operands.first()?));
        matches!(fill, Some(Value::Number(parts)) if parts.iter().all(|part| part.as_const().is_some_and(Scalar::is_zero)))
    }

    /// Joins tensors of which any, or the result, may be sparse.
    pub(in crate::lower) fn concatenate_any(&mut self, op: &Operation, axis_name: &str) -> Result<Value<'g>> {
        let declared = self.result_type(op, 0)?.shaped()?;
        if declared.encoding.is_none() {
            return self.concatenate_operands(op, axis_name).map(Value::Array);
        }
        let (axis, parts) =
            (axis(op, axis_name, self.operand(op, 0)?.extents()?.len())?, self.values(&op.operands)?);
        let shapes = parts.iter().map(Value::extents).collect::<Result<Vec<_>>>()?;
        let (shape, starts) =
            self.concatenated_shape(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>(), axis)?;
        let mut tables = Vec::new();
        for (part, start) in parts.iter().zip(starts) {
            let entries = self.any_entries(part)?;
            // As in MLIR, stored zeros do not survive a concatenation.
            let entries = self.filtered(&entries, |row| is_nonzero(&entries[shape.len()].get(&[row])))?;
            tables.push(self.moved(&entries, |d, coordinate| {
                if d == axis { coordinate + start.to(I32) } else { coordinate }
            })?);
        }
        let entries = self.stacked(&tables)?;
        self.tensor_of(&entries, &[], declared, &shape)
    }
}
