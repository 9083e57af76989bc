//! `fft2d` and `rfft2d`, as one product with a table of roots of unity along each axis.

use std::f64::consts::FRAC_PI_2;

use crate::lower::Lowerer;
use crate::lower::array::Array;

use crate::lower::num::Num;
use crate::lower::value::Results;
use crate::mlir::Operation;
use crate::mlir::ops::Tosa;
use crate::scalar::{BinaryOp, ScalarType, UnaryOp};
use crate::{Error, Result, ensure};

/// `sin(2π * turn / size)` for a power of two, exact at the quarter turns.
fn sine<'g>(turn: Num<'g>, size: Num<'g>, ty: ScalarType) -> Num<'g> {
    let quarters = (turn & (size - 1)) * 4;
    let (in_half, is_negative) = (quarters & (size * 2 - 1), quarters.ge(size * 2));
    let folded = in_half.min(size * 2 - in_half);
    let magnitude = (folded.to(ty) / size.to(ty) * FRAC_PI_2).unary(UnaryOp::Sin);
    let magnitude = folded.eq(size).select(magnitude.like(1), magnitude);
    is_negative.select(-magnitude, magnitude)
}

impl<'g> Lowerer<'g> {
    pub(super) fn fourier(&mut self, kind: Tosa, op: &Operation) -> Results<'g> {
        let (real, [_, height, width]) = self.ranked(op, 0)?;
        ensure!(real.element.is_float(), Invalid, "needs floats, not {}", real.element);
        let is_power = |size: Num<'g>| size.gt(0) & (size & (size - 1)).eq(0);
        let rule = || format!("the height {height} and the width {width} must be powers of two");
        self.require(is_power(height) & is_power(width), rule).map_err(Error::unchecked_by_mlir)?;
        let mut parts = vec![real.clone()];
        if kind == Tosa::Fft2d {
            parts.push(self.array(op, 1)?);
            ensure!(parts[1].element == real.element, Invalid, "its operands must have one element type");
            self.require_same_shape("the imaginary part", &parts[1].shape, &real.shape)?;
        }
        let columns = if kind == Tosa::Fft2d { width } else { width / 2 + 1 };
        let parts = self.transform_axis(&parts, 2, columns, op.flag("inverse"))?;
        let parts = self.transform_axis(&parts, 1, height, op.flag("inverse"))?;
        parts
            .iter()
            .map(|part| Ok(self.generate(real.element, &part.shape, |at| part.at(at).to(real.ty))?.into()))
            .collect()
    }

    /// The first `count` frequencies along `axis`, of real numbers or of two parts.
    fn transform_axis(
        &mut self,
        parts: &[Array<'g>],
        axis: usize,
        count: Num<'g>,
        inverse: bool,
    ) -> Result<Vec<Array<'g>>> {
        let (size, ty) = (parts[0].shape[axis], parts[0].ty.arithmetic());
        // Four times the size, so that a quarter turn is a whole number for any size.
        let [cosines, sines] = [size, size.like(0)]
            .map(|lead| self.generate(ty, &[size, count], |at| sine(at[0] * at[1] * 4 + lead, size * 4, ty)));
        let (cosines, sines) = (cosines?, sines?);
        let mut shape = parts[0].shape.clone();
        shape[axis] = count;
        let part = |imaginary: bool| {
            let at = self.outer(&shape);
            let mut from = at.clone();
            from[axis] = self.inner(&[size])[0];
            let (cos, sin) = (cosines.at(&[from[axis], at[axis]]), sines.at(&[from[axis], at[axis]]));
            let sin = if inverse { -sin } else { sin };
            let weights = if imaginary { [-sin, cos] } else { [cos, sin] };
            let terms = parts.iter().zip(weights).map(|(part, weight)| part.at(&from).widened() * weight);
            let sum = self.reduce(BinaryOp::Add, terms.reduce(|a, b| a + b).unwrap_or(cos));
            self.store(ty, &shape, &at, sum)
        };
        [false, true].into_iter().map(part).collect()
    }
}
