//! The ops that only move elements.

use crate::lower::Lowerer;
use crate::lower::array::{Array, Slice};
use crate::lower::build::{Output, require};
use crate::lower::num::Num;
use crate::lower::tensor::{axis, permutation};
use crate::mlir::Operation;
use crate::mlir::ops::Tosa;
use crate::{Result, bail, ensure};

impl<'g> Lowerer<'g> {
    pub(super) fn rearrange(&mut self, kind: Tosa, op: &Operation) -> Result<Array<'g>> {
        let input = self.array(op, 0)?;
        let rank = input.rank();
        match kind {
            Tosa::Transpose => self.transpose(&input, &permutation(op, "perms", rank)?),
            Tosa::Reshape => self.reshape(op, &input),
            Tosa::Reverse => {
                let axis = axis(op, "axis", rank)?;
                self.generate(input.element, &input.shape, |at| {
                    input.get(&[&at[..axis], &[input.shape[axis] - 1 - at[axis]], &at[axis + 1..]].concat())
                })
            }
            Tosa::Pad => {
                let margins = self.shape_operand(op, 1, 2 * rank)?;
                require!(
                    self,
                    self.graph.all(margins.iter().map(|margin| margin.ge(0))),
                    "the padding {margins:?} is negative"
                );
                let (low, high): (Vec<Num>, Vec<Num>) =
                    margins.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
                let (fill, element) = self.single(op, 2)?;
                ensure!(element == input.element, Invalid, "cannot pad {} with {element}", input.element);
                self.pad(&input, &low, &high, |_, _, _| Ok(fill.into()))
            }
            Tosa::Slice => {
                let (start, size) = (self.shape_operand(op, 1, rank)?, self.shape_operand(op, 2, rank)?);
                let size: Vec<Num> =
                    (0..rank).map(|d| size[d].eq(-1).select(input.shape[d] - start[d], size[d])).collect();
                self.extract_slice(&input, &Slice::contiguous(start, &size))
            }
            _ => self.tile(op, &input),
        }
    }

    fn tile(&mut self, op: &Operation, input: &Array<'g>) -> Result<Array<'g>> {
        let (mut multiples, declared) =
            (self.shape_operand(op, 1, input.rank())?, self.result_type(op, 0)?.shaped()?);
        // A multiple of -1 is one that only the result's type can give.
        for (d, (multiple, &extent)) in multiples
            .iter_mut()
            .zip(&input.shape)
            .enumerate()
            .filter(|(_, (multiple, _))| multiple.known() == Some(-1))
        {
            let Some(&Some(tiled)) = declared.extents()?.get(d) else {
                bail!(Undefined, "nothing gives the multiple of axis {d}")
            };
            *multiple = extent.like(tiled) / extent;
        }
        require!(
            self,
            self.graph.all(multiples.iter().map(|multiple| multiple.ge(0))),
            "the multiples {multiples:?} are negative"
        );
        let split: Vec<Num> =
            multiples.iter().zip(&input.shape).flat_map(|(&multiple, &extent)| [multiple, extent]).collect();
        let tiled = self.generate(input.element, &split, |at| {
            input.get(&at.iter().copied().skip(1).step_by(2).collect::<Vec<_>>())
        })?;
        Ok(tiled.reshaped(split.chunks(2).map(|pair| pair[0] * pair[1]).collect()))
    }

    fn reshape(&mut self, op: &Operation, input: &Array<'g>) -> Result<Array<'g>> {
        let mut shape = self.list(&self.operand(op, 1)?)?;
        if let Some(inferred) = shape.iter().position(|extent| extent.known() == Some(-1)) {
            let others = self.graph.product(&[&shape[..inferred], &shape[inferred + 1..]].concat());
            shape[inferred] = input.len().exact_div(others).unwrap_or(input.len() / others);
        }
        self.require_extents(&shape)?;
        require!(
            self,
            self.graph.product(&shape).eq(input.len()),
            "the shape {:?} and the new shape {shape:?} have different element counts",
            input.shape
        );
        Ok(input.reshaped(shape))
    }

    /// The indices of a gather or scatter over `values`, and their shape.
    fn row_indices(&mut self, op: &Operation, batches: Num<'g>) -> Result<(Array<'g>, Num<'g>)> {
        let (indices, [n, count]) = self.ranked(op, 1)?;
        ensure!(indices.element.is_integer(), Invalid, "its indices must be integers");
        require!(self, n.eq(batches), "it has indices for {n} batches, but values for {batches}");
        Ok((indices, count))
    }

    /// The row that `indices` names at `at`, checked to be one of `rows`.
    fn row(&mut self, indices: &Array<'g>, at: &[Num<'g>], rows: Num<'g>) -> Num<'g> {
        let row = indices.at(&at[..2]);
        self.assert(row.below(rows), || format!("an index is outside the {rows} rows"));
        row
    }

    pub(super) fn gather(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (values, [batches, rows, channels]) = self.ranked(op, 0)?;
        let (indices, count) = self.row_indices(op, batches)?;
        let shape = [batches, count, channels];
        let at = self.outer(&shape);
        let row = self.row(&indices, &at, rows);
        self.store(values.element, &shape, &at, values.load_checked(&[at[0], row, at[2]]))
    }

    pub(super) fn scatter(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (values, [batches, rows, channels]) = self.ranked(op, 0)?;
        let ((indices, count), input) = (self.row_indices(op, batches)?, self.array(op, 2)?);
        ensure!(
            input.element == values.element,
            Invalid,
            "its input and its values must have one element type"
        );
        self.require_same_shape("its input", &input.shape, &[batches, count, channels])?;
        let at = self.outer(&input.shape);
        let row = self.row(&indices, &at, rows);
        let output = self.update_of(&values, &[at[0], row, at[2]], input.get(&at))?;
        Ok(self.emit_one(Output { guarded: true, ..output }))
    }
}
