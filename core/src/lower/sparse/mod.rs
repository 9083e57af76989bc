//! The `sparse_tensor` dialect, and what other dialects' ops do to sparse tensors.
//!
//! Nothing here names a format. A tensor is a stack of levels ([`storage`]), any op that changes its
//! structure goes through a list of entries ([`table`]), and structured ops iterate only where their
//! body can do something ([`generic`], [`presence`]).

mod external;
mod generic;
mod passing;
mod presence;
mod rearrange;
mod results;
mod rows;
mod storage;
mod table;

use self::external::{Field, fields};
pub(super) use self::storage::Sparse;
pub(super) use self::table::Table;
use super::Lowerer;
use super::num::Num;
use super::output::Brackets;
use super::tensor::axis;
use super::value::{Results, Value, one};
use crate::ir::Action;
use crate::mlir::ops::SparseTensor;
use crate::mlir::{Element, Level, Operation};
use crate::scalar::Comparison;
use crate::{Result, bail, join};

impl<'g> Lowerer<'g> {
    fn sparse_operand(&self, op: &Operation, place: usize) -> Result<Sparse<'g>> {
        match self.operand(op, place)? {
            Value::Sparse(sparse) => Ok(sparse),
            _ => bail!(Invalid, "operand {place} must be a sparse tensor"),
        }
    }

    pub(super) fn sparse_tensor(&mut self, kind: SparseTensor, op: &'g Operation) -> Results<'g> {
        match kind {
            SparseTensor::Unary | SparseTensor::Binary | SparseTensor::Select | SparseTensor::Reduce => {
                self.semiring(kind, op)
            }
            SparseTensor::Assemble => one(self.assemble(op)?),
            SparseTensor::Disassemble => self.disassemble(op),
            SparseTensor::Concatenate => one(self.concatenate_any(op, "dimension")?),
            SparseTensor::Convert | SparseTensor::ReorderCoo => one(self.convert(op)?),
            SparseTensor::Foreach => self.foreach(op),
            SparseTensor::HasRuntimeLibrary => one(self.graph.constant(false)),
            SparseTensor::Load => one(self.finish_insertions(self.sparse_operand(op, 0)?)?),
            SparseTensor::NumberOfEntries => one(self.sparse_operand(op, 0)?.values.len()),
            SparseTensor::Print => self.print_sparse(&self.sparse_operand(op, 0)?).map(|()| Vec::new()),
            SparseTensor::ReinterpretMap => one(self.reinterpret(op)?),
            SparseTensor::Lvl => {
                let sparse = self.sparse_operand(op, 0)?;
                one(self.dim(&sparse.level_extents(), self.index(op, 1)?)?)
            }
            SparseTensor::New => {
                let ty = self.result_type(op, 0)?;
                let (value, results) = self.fresh_parts(ty)?;
                self.push(Action::Read { file: self.index(op, 0)?.id, ty: ty.clone(), results });
                one(value)
            }
            SparseTensor::Values
            | SparseTensor::Positions
            | SparseTensor::Coordinates
            | SparseTensor::CoordinatesBuffer => {
                let (sparse, element) = (self.sparse_operand(op, 0)?, self.result_element(op)?);
                let level = || axis(op, "level", sparse.levels.len());
                let array = match kind {
                    SparseTensor::Values => return one(self.memref_copy(&sparse.values)?),
                    SparseTensor::Positions => self.field(&sparse, Field::Positions(level()?))?,
                    SparseTensor::Coordinates => {
                        self.field(&sparse, Field::Coordinates(level()?, level()? + 1))?
                    }
                    _ => self
                        .field(&sparse, fields(&sparse.encoding).pop().unwrap_or(Field::Coordinates(0, 1)))?,
                };
                let ty = element.storage()?;
                let widened = self.generate(element, &array.shape, |at| array.at(at).to(ty))?;
                one(self.memref_copy(&widened)?)
            }
            SparseTensor::Yield => unreachable!("terminators are not lowered as ops"),
        }
    }

    /// Changes the elements' type. The result's own type then changes the encoding.
    fn convert(&mut self, op: &Operation) -> Result<Value<'g>> {
        let (mut value, to) = (self.operand(op, 0)?, self.result_element(op)?);
        let (Value::Array(array) | Value::Sparse(Sparse { values: array, .. })) = &mut value else {
            bail!(Invalid, "needs a tensor")
        };
        if array.element != to {
            let at = self.outer(&array.shape);
            let converted =
                super::scalar::convert(&array.get(&at), array.element, to, crate::scalar::Cast::Signed)?;
            *array = self.store(to, &array.shape, &at, converted)?;
        }
        Ok(value)
    }

    /// The same arrays, under an encoding that has the same levels.
    fn reinterpret(&mut self, op: &Operation) -> Result<Sparse<'g>> {
        let (sparse, declared) = (self.sparse_operand(op, 0)?, self.result_type(op, 0)?.shaped()?);
        let formats = |levels: &[Level]| levels.iter().map(|level| level.format).collect::<Vec<_>>();
        let Some(encoding) =
            declared.encoding.clone().filter(|new| formats(&new.levels) == formats(&sparse.encoding.levels))
        else {
            bail!(Invalid, "its result must have the same levels");
        };
        let (extents, mut shape) = (sparse.level_extents(), vec![self.graph.index(1); encoding.dimensions]);
        encoding
            .levels
            .iter()
            .zip(&extents)
            .for_each(|(level, &extent)| shape[level.dimension] = shape[level.dimension] * extent);
        let result = Sparse { encoding, shape, ..sparse };
        self.require_same_shape("its levels", &result.level_extents(), &extents).map(|()| result)
    }

    fn foreach(&mut self, op: &'g Operation) -> Results<'g> {
        let source = self.operand(op, 0)?;
        let (entries, rank) = (self.any_entries(&source)?, source.extents()?.len());
        let bounds = [entries.rows.like(0), entries.rows, entries.rows.like(1)];
        self.counted_loop(
            bounds,
            Comparison::Less,
            &self.types(&op.results),
            self.values(&op.operands[1..])?,
            |this, row, carried| {
                let mut args: Vec<Value> =
                    (0..rank).map(|d| this.read(&entries[d], &[row])[0].to(row.ty()).into()).collect();
                args.push(this.read(&entries[rank], &[row]).into());
                this.region(op.region(0)?, [args, carried].concat())
            },
        )
    }

    fn print_sparse(&mut self, sparse: &Sparse<'g>) -> Result<()> {
        let (count, batches) = (sparse.values.len(), sparse.batch_shape());
        let (shape, levels) = (join(&sparse.shape, ", "), join(sparse.level_extents(), ", "));
        self.print(&format!(
            "---- Sparse Tensor ----\nnse = {}\ndim = ( {shape} )\nlvl = ( {levels} )\n",
            count / self.graph.product(&batches)
        ));
        let mut arrays = Vec::new();
        for field in fields(&sparse.encoding) {
            let name = match field {
                Field::Positions(l) => format!("pos[{l}]"),
                Field::Coordinates(l, _) => format!("crd[{l}]"),
            };
            arrays.push((name, self.field(sparse, field)?));
        }
        for (name, array) in arrays.into_iter().chain([("values".into(), sparse.values.clone())]) {
            let each = array.len() / self.graph.product(&batches);
            self.assert((each * self.graph.product(&batches)).eq(array.len()), || {
                "batches of different sizes cannot be printed".into()
            });
            self.print(&format!("{name} : "));
            self.print_array(&array.reshaped([&batches[..], &[each]].concat()), Brackets::Fields)?;
            self.print("\n");
        }
        self.print("----\n");
        Ok(())
    }
}

impl<'g> Sparse<'g> {
    fn level_extents(&self) -> Vec<Num<'g>> {
        self.encoding.levels.iter().map(|level| level.extent(&self.shape)).collect()
    }

    pub fn element(&self) -> Element {
        self.values.element
    }
}

/// The order of a dense tensor's elements.
fn row_major_levels(rank: usize) -> Vec<Level> {
    (0..rank).map(|d| Level::new(d, crate::mlir::LevelFormat::Dense)).collect()
}
