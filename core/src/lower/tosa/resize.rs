//! `tosa.resize`.

use crate::ir::{Axis, Index, Source};
use crate::kernel::{Interpolation, Scale};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::require;
use crate::lower::num::Num;
use crate::mlir::{Element, Operation};
use crate::scalar::{Cast, ScalarType};
use crate::{Result, bail, ensure, error};

impl<'g> Lowerer<'g> {
    pub(super) fn resize(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (mut input, mut shape) = self.ranked::<4>(op, 0)?;
        let (scales, offsets, borders) =
            (self.constant_shape(op, 1, 4)?, self.constant_shape(op, 2, 2)?, self.constant_shape(op, 3, 2)?);
        ensure!(scales.iter().all(|&scale| scale > 0), Invalid, "the scale {scales:?} must be positive");
        let scale =
            |d: usize| Scale { numerator: scales[2 * d], denominator: scales[2 * d + 1], offset: offsets[d] };
        let declared = self.result_type(op, 0)?.shaped()?;
        for d in 0..2 {
            let declared = declared.shape.as_ref().and_then(|shape| *shape.get(1 + d)?);
            shape[1 + d] = self.resized_extent(shape[1 + d], scale(d), borders[d], declared)?;
        }

        let bilinear = op.case("mode", &["NEAREST_NEIGHBOR", "BILINEAR"])? == "BILINEAR";
        let result = declared.element;
        let is_valid = match input.element {
            Element::Float(_) => result == input.element,
            Element::Integer(bits, _) => result.is_integer() && result.bits()? >= bits,
            _ => false,
        };
        ensure!(is_valid, Invalid, "cannot resize {} to {result}", input.element);
        if bilinear && input.element.is_unsigned() {
            let wider = if input.ty <= ScalarType::I8 { ScalarType::I16 } else { ScalarType::I64 };
            input = self.generate(wider, &input.shape, |at| input.at(at).unsigned_to(wider))?;
        }
        let (interpolation, ty) = match input.ty {
            _ if !bilinear => (Interpolation::Nearest, input.ty),
            ty if ty.is_float() => (Interpolation::Bilinear, ty.arithmetic()),
            ScalarType::I8 => (Interpolation::Bilinear, ScalarType::I32),
            _ => (Interpolation::Bilinear, ScalarType::I64),
        };

        let at = self.outer(&shape);
        let axes = at.iter().zip(&input.shape).enumerate().map(|(d, (index, extent))| {
            let index = index.host_poly();
            Axis {
                extent: extent.host_poly(),
                index: if d % 3 == 0 { Index::Affine(index) } else { Index::Resampled(index, scale(d - 1)) },
            }
        });
        let axes = axes.filter(|axis| axis.affine().is_none() || !axis.extent.is(1)).collect();
        let access = crate::ir::Access { tensor: input.planes[0], axes, guards: Vec::new() };
        let sample = self.graph.source(ty, Source::Resample(access, interpolation), &[]);
        let sign = if input.element.is_unsigned() { Cast::Unsigned } else { Cast::Signed };
        self.store(result, &shape, &at, sample.cast(sign, result.storage()?))
    }

    fn constant_shape(&mut self, op: &Operation, place: usize, count: usize) -> Result<Vec<i32>> {
        let constant = |value: Num| {
            let Some(value) = value.known() else {
                bail!(Unsupported, "a scale, offset or border that is not constant is not supported")
            };
            i16::try_from(value)
                .map(i32::from)
                .map_err(|_| error!(Invalid, "{value} is too large for a scale, offset or border"))
        };
        self.shape_operand(op, place, count)?.into_iter().map(constant).collect()
    }

    fn resized_extent(
        &mut self,
        extent: Num<'g>,
        scale: Scale,
        border: i32,
        declared: Option<i64>,
    ) -> Result<Num<'g>> {
        let [numerator, denominator, offset, border] =
            [scale.numerator, scale.denominator, scale.offset, border].map(i64::from);
        ensure!(
            offset >= -numerator,
            Invalid,
            "the offset {offset} must be at least minus the scale's numerator, {numerator}"
        );
        require!(self, extent.gt(0), "an empty image cannot be resized");
        let resized = match (extent.known(), declared) {
            // MLIR lets one pixel stretch to any size.
            (Some(1), Some(declared)) => extent.like(declared),
            _ => {
                let reach = (extent - 1) * numerator - offset + border;
                require!(
                    self,
                    reach.ge(0) & (reach % denominator).eq(0),
                    "the scale's denominator {denominator} does not divide (extent - 1) * numerator - offset + border, which is {reach}"
                );
                reach / denominator + 1
            }
        };
        require!(
            self,
            (resized * denominator + offset + numerator).le(i64::from(i32::MAX)),
            "the coordinates of {resized} pixels overflow 32 bits"
        );
        Ok(resized)
    }
}
