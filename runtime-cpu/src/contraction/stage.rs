//! Copies the left factor with its padding written out and its elements in the type that is multiplied.

use tensel_core::Result;
use tensel_core::backend::MAX_ELEMENTS;
use tensel_core::body::Body;
use tensel_core::kernel::{Access, Affine, Factor, Guard, Nest, Source};
use tensel_core::scalar::{BinaryOp, Scalar, ScalarType};

use crate::launch::Preparation;
use crate::prelude::Prelude;

/// An axis of the factor, as far as the nest reaches along it.
struct Axis {
    index: Affine,
    stride: i64,
    /// Where the padding begins, if there is any.
    extent: Option<usize>,
}

/// Recovers the factor's axes. Loops that slide over the same elements share one.
fn axes(nest: &Nest, access: &Access) -> Option<Vec<Axis>> {
    let (steps, mut axes) = (&access.address.steps, Vec::<Axis>::new());
    let is_taken = |axes: &[Axis], l: usize| axes.iter().any(|axis| axis.index.steps[l] != 0);
    for Guard { index, extent } in &access.guards {
        let stride = index.loops().next().map(|l| steps[l] / index.steps[l])?;
        index.loops().all(|l| steps[l] == stride * index.steps[l] && !is_taken(&axes, l)).then_some(())?;
        axes.push(Axis { index: index.clone(), stride, extent: Some(*extent) });
    }
    let mut loops: Vec<usize> = access.address.loops().filter(|&l| !is_taken(&axes, l)).collect();
    loops.sort_by_key(|&l| steps[l].abs());
    for l in loops {
        let overlaps = |axis: &Axis| {
            let len = axis.index.range(&nest.extents).1 + 1;
            axis.extent.is_none()
                && steps[l] % axis.stride == 0
                && (1..=len).contains(&(steps[l] / axis.stride))
        };
        if !axes.last().is_some_and(overlaps) {
            axes.push(Axis {
                index: Affine { offset: 0, steps: vec![0; steps.len()] },
                stride: steps[l],
                extent: None,
            });
        }
        let axis = axes.last_mut()?;
        axis.index.steps[l] = steps[l] / axis.stride;
    }
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.stride.abs()));
    Some(axes)
}

/// The copy, less `zero_point`, and where the nest finds an element in it.
pub fn staged(
    preparation: &mut Preparation,
    nest: &Nest,
    factor: &Factor,
    ty: ScalarType,
    zero_point: i64,
) -> Result<Option<(Prelude, Affine)>> {
    let Some(axes) = axes(nest, factor.access) else { return Ok(None) };
    let zero = |loops: usize| Affine { offset: 0, steps: vec![0; loops] };
    let (mut to, mut address, mut extents, mut len) =
        (zero(axes.len()), zero(nest.extents.len()), vec![0; axes.len()], 1_usize);
    let mut from =
        Access::plain(factor.access.operand, Affine { offset: factor.access.address.offset, ..to.clone() });
    for (l, Axis { index, stride, extent }) in axes.iter().enumerate().rev() {
        let (least, greatest) = index.range(&nest.extents);
        (extents[l], to.steps[l], from.address.steps[l]) =
            ((greatest - least + 1) as usize, len as i64, *stride);
        from.address.offset += (least - index.offset) * stride;
        if let &Some(extent) = extent {
            let steps = (0..axes.len()).map(|other| i64::from(other == l)).collect();
            from.guards.push(Guard { index: Affine { offset: least, steps }, extent });
        }
        address.offset += (index.offset - least) * len as i64;
        address.steps.iter_mut().zip(&index.steps).for_each(|(step, own)| *step += own * len as i64);
        len = len.saturating_mul(extents[l]);
        if len > MAX_ELEMENTS {
            return Ok(None);
        }
    }
    let mut body = Body::default();
    let fill = nest.constant_fill(factor.load).map(|fill| body.constant(fill));
    let element = body.source(nest.body[factor.load].ty, Source::Load(from), fill.as_slice());
    let (element, zero_point) =
        (body.cast(factor.cast, element, ty), body.constant(Scalar::from_i64(ty, zero_point)));
    let value = body.apply(BinaryOp::Sub, &[element, zero_point]);
    Ok(Some((Prelude::new(preparation, extents, body, &[value], (&to, len))?, address)))
}
