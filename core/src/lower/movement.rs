//! The ways of moving elements that several dialects have: slices, transposes, concatenation.

use super::Lowerer;
use super::array::{Array, Slice};
use super::build::require;
use super::num::Num;
use crate::{Result, ensure};

impl<'g> Lowerer<'g> {
    pub fn require_slice(&mut self, shape: &[Num<'g>], slice: &Slice<'g>) -> Result<()> {
        let Slice { offsets, sizes, steps } = slice;
        let rank = shape.len();
        ensure!(
            [offsets, sizes, steps].iter().all(|list| list.len() == rank),
            Invalid,
            "a slice needs {rank} offsets, sizes and strides"
        );
        let fits = self.graph.all((0..rank).map(|d| {
            let last = offsets[d] + (sizes[d] - 1) * steps[d];
            let is_whole = offsets[d].eq(0) & (last + 1).eq(shape[d]) & steps[d].eq(1);
            is_whole | sizes[d].eq(0) | (sizes[d].gt(0) & offsets[d].below(shape[d]) & last.below(shape[d]))
        }));
        require!(
            self,
            fits,
            "the slice at {offsets:?} of size {sizes:?} and strides {steps:?} runs past the shape {shape:?}"
        );
        Ok(())
    }

    pub fn extract_slice(&mut self, array: &Array<'g>, slice: &Slice<'g>) -> Result<Array<'g>> {
        self.require_slice(&array.shape, slice)?;
        self.generate(array.element, &slice.sizes, |at| array.get(&slice.locate(at)))
    }

    /// `whole` with `part`, which has the slice's shape, in place of a slice.
    pub fn insert_slice(
        &mut self,
        whole: &Array<'g>,
        slice: &Slice<'g>,
        part: &Array<'g>,
    ) -> Result<Array<'g>> {
        let at = self.outer(&slice.sizes);
        self.update(whole, &slice.locate(&at), part.get(&at))
    }

    /// Axis `d` of the result is axis `permutation[d]` of `array`.
    pub fn transpose(&mut self, array: &Array<'g>, permutation: &[usize]) -> Result<Array<'g>> {
        let shape: Vec<Num> = permutation.iter().map(|&d| array.shape[d]).collect();
        self.generate(array.element, &shape, |at| {
            let mut from = at.to_vec();
            permutation.iter().zip(at).for_each(|(&d, &index)| from[d] = index);
            array.get(&from)
        })
    }

    pub fn concatenate(&mut self, parts: &[Array<'g>], axis: usize) -> Result<Array<'g>> {
        let shapes: Vec<&[Num]> = parts.iter().map(|part| &part.shape[..]).collect();
        let (shape, starts) = self.concatenated_shape(&shapes, axis)?;
        let mut whole = self.empty(parts[0].element, &shape)?;
        for (part, start) in parts.iter().zip(starts) {
            ensure!(part.element == whole.element, Invalid, "the operands have different element types");
            let mut offsets = vec![self.graph.index(0); shape.len()];
            offsets[axis] = start;
            whole = self.insert_slice(&whole, &Slice::contiguous(offsets, &part.shape), part)?;
        }
        Ok(whole)
    }

    /// The shape of several joined along `axis`, and where each starts.
    pub fn concatenated_shape(
        &mut self,
        shapes: &[&[Num<'g>]],
        axis: usize,
    ) -> Result<(Vec<Num<'g>>, Vec<Num<'g>>)> {
        let (mut whole, mut starts) = (shapes[0].to_vec(), Vec::new());
        whole[axis] = self.graph.index(0);
        for shape in shapes {
            let mut expected = whole.clone();
            expected[axis] = shape.get(axis).copied().unwrap_or(whole[axis]);
            self.require_same_shape("an operand", shape, &expected)?;
            starts.push(whole[axis]);
            whole[axis] = whole[axis] + shape[axis];
        }
        Ok((whole, starts))
    }
}
