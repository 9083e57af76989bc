//! Sampling an image between its pixels, with the coordinate arithmetic of `tosa.resize`.

use super::{Access, Affine, Gather, Nest, Source};
use crate::body::{Body, NodeId};
use crate::scalar::{BinaryOp, Cast, Comparison, Op, Scalar, ScalarType};

/// One element of a resized image.
///
/// The nearest pixel keeps its type. A bilinear sample of floats is an `F32` (`F64` for `F64`). One of
/// integers is exact and stays scaled by both numerators: an `I32` for `I8`, else an `I64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resample {
    /// The operand that holds the image.
    pub operand: usize,
    /// The type of its elements.
    pub element: ScalarType,
    /// The address of this batch and channel in the pixel at row 0, column 0.
    pub address: Affine,
    /// The rows, then the columns.
    pub axes: [ResampledAxis; 2],
    /// How pixels are blended.
    pub interpolation: Interpolation,
}

/// How a sample is made from the pixels around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Interpolation {
    /// The closer pixel on each axis, and the later of two that are as close.
    Nearest,
    /// The four pixels around it, weighted by closeness.
    Bilinear,
}

/// The rows or the columns of a resized image.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResampledAxis {
    /// The coordinate in the resized image.
    pub coordinate: Affine,
    /// The source's axis.
    pub source: Gather,
    /// How one maps to the other.
    pub scale: Scale,
}

/// Places result coordinate `i` at source coordinate `(i * denominator + offset) / numerator`.
///
/// Both parts are positive, `offset >= -numerator`, and the arithmetic fits 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the formula above names them")]
pub struct Scale {
    pub numerator: i32,
    pub denominator: i32,
    pub offset: i32,
}

impl ResampledAxis {
    /// The source pixels before and after a result coordinate, and the weight of the second out of the
    /// numerator.
    #[inline]
    pub fn taps(&self, coordinate: i64) -> ([usize; 2], i32) {
        let Scale { numerator, denominator, offset } = self.scale;
        let position = coordinate * i64::from(denominator) + i64::from(offset);
        let before = position.div_euclid(numerator.into());
        let pixels = [before, before + 1].map(|pixel| pixel.clamp(0, self.source.extent as i64 - 1) as usize);
        (pixels, position.rem_euclid(numerator.into()) as i32)
    }

    /// [`Self::taps`] as nodes. A gather clamps the far end by itself.
    fn add_taps(&self, body: &mut Body<Source>) -> ([NodeId; 2], NodeId) {
        let Scale { numerator, denominator, offset } = self.scale;
        // One pixel further on, the position is never negative, so division rounds down.
        let position = Affine {
            offset: self.coordinate.offset * i64::from(denominator) + i64::from(offset + numerator),
            steps: self.coordinate.steps.iter().map(|step| step * i64::from(denominator)).collect(),
        };
        let position = body.source(ScalarType::I32, Source::Index(position), &[]);
        let [zero, one, numerator] = [0, 1, numerator].map(|value| body.constant(value));
        let after = body.apply(BinaryOp::DivUnsigned, &[position, numerator]);
        let before = body.apply(BinaryOp::Sub, &[after, one]);
        let before = body.apply(BinaryOp::Max, &[before, zero]);
        ([before, after], body.apply(BinaryOp::RemUnsigned, &[position, numerator]))
    }
}

impl Resample {
    /// Adds plain loads and arithmetic that give this sample, as a `ty`.
    fn add_gathers(&self, body: &mut Body<Source>, ty: ScalarType) -> NodeId {
        let gathers = self.axes.iter().map(|axis| axis.source).collect();
        let access = Access { gathers, ..Access::plain(self.operand, self.address.clone()) };
        let load = |body: &mut Body<Source>, y, x| {
            let pixel = body.source(self.element, Source::Load(access.clone()), &[y, x]);
            body.cast(Cast::Signed, pixel, ty)
        };
        let [(rows, row_weight), (columns, column_weight)] =
            self.axes.each_ref().map(|axis| axis.add_taps(body));
        let [row_total, column_total] = self.axes.each_ref().map(|axis| axis.scale.numerator);
        if self.interpolation == Interpolation::Nearest {
            let y = nearest(body, rows, row_weight, row_total);
            let x = nearest(body, columns, column_weight, column_total);
            return load(body, y, x);
        }
        let rows = rows.map(|y| {
            let pixels = columns.map(|x| load(body, y, x));
            blend(body, pixels, column_weight, column_total)
        });
        blend(body, rows, row_weight, row_total)
    }
}

fn nearest(body: &mut Body<Source>, [before, after]: [NodeId; 2], weight: NodeId, total: i32) -> NodeId {
    let half = body.constant((total + 1) / 2);
    let is_before = body.apply(Comparison::Less, &[weight, half]);
    body.apply(Op::Select, &[is_before, before, after])
}

fn blend(body: &mut Body<Source>, [before, after]: [NodeId; 2], weight: NodeId, total: i32) -> NodeId {
    let ty = body[before].ty;
    let mut weight = body.cast(Cast::Signed, weight, ty);
    let mut total = body.constant(Scalar::from_i64(ty, total.into()));
    if ty.is_float() {
        weight = body.apply(BinaryOp::Div, &[weight, total]);
        total = body.constant(Scalar::from_i64(ty, 1));
    }
    let rest = body.apply(BinaryOp::Sub, &[total, weight]);
    let parts = [body.apply(BinaryOp::Mul, &[before, rest]), body.apply(BinaryOp::Mul, &[after, weight])];
    body.apply(BinaryOp::Add, &parts)
}

impl Nest {
    /// The same nest with every [`Source::Resample`] said as gathered loads and arithmetic.
    pub fn resampling_by_gathers(&self) -> Self {
        self.rebuilt(|body, id, source, args| match source {
            Source::Resample(resample) => resample.add_gathers(body, self.body[id].ty),
            _ => body.source(self.body[id].ty, source.clone(), args),
        })
    }
}
