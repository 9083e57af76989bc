//! Pixels of few channels fill the vectors as one run of elements, along which the weights repeat.

use tensel_core::Result;
use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Affine, Factor, Gather, Nest, Source};
use tensel_core::scalar::{BinaryOp, ScalarType};

use super::Depthwise;
use crate::launch::Preparation;
use crate::stage::Staged;

/// For a convolution at stride 1 along the row. Its image is copied, with the padding written out.
pub fn convolution(
    preparation: &mut Preparation,
    nest: &Nest,
    [input, weights]: [&Factor; 2],
) -> Result<Option<Staged>> {
    let Some(merged) = merged(nest) else { return Ok(None) };
    let Some((load, _)) =
        factor_load(&merged, |access| access.operand == input.access.operand && access.gathers.is_empty())
    else {
        return Ok(None);
    };
    let copy = preparation.kernel.operands.len();
    Staged::new(preparation, &merged, (load, &[merged.outer - 1]), |preparation, nest| {
        let found =
            [true, false].map(|is_copy| factor_load(nest, |access| (access.operand == copy) == is_copy));
        let [Some(image), Some(filter)] = found else { return Ok(None) };
        let [input, weights] = [(input, image), (weights, filter)].map(|(like, (load, access))| Factor {
            load,
            access,
            cast: like.cast,
            zero_point: like.zero_point,
        });
        Ok(Depthwise::new(preparation, nest, &input, &weights)?.map(|method| Box::new(method) as _))
    })
}

/// The first load in the inner loops that `is_wanted`.
fn factor_load(nest: &Nest, is_wanted: impl Fn(&Access) -> bool) -> Option<(NodeId, &Access)> {
    let mut loads = nest.body.sources().filter_map(|(node, _)| Some((node, nest.as_load(node)?)));
    loads.find(|(_, access)| nest.inner().any(|l| access.varies_with(l)) && is_wanted(access))
}

/// The nest with its last two outer loops as one, and its windows walked downwards.
fn merged(nest: &Nest) -> Option<Nest> {
    let (pixel, channel) = (nest.outer.checked_sub(2)?, nest.outer - 1);
    let count = nest.extents[channel] as i64;
    let is_flat = |affine: &Affine| affine.steps[pixel] == count * affine.steps[channel];
    let mut can_merge = nest.stores.iter().all(|store| store.access.affines().all(is_flat));
    let mut merged = nest.rebuilt(|body, id, source, args| {
        let (mut source, mut args) = (source.clone(), args.to_vec());
        if let Source::Load(Access { address, gathers, guards, .. }) = &mut source {
            for guard in guards
                .iter_mut()
                .filter(|guard| (guard.index.steps[pixel], guard.index.steps[channel]) == (1, 0))
            {
                guard.index.steps.iter_mut().chain([&mut guard.index.offset]).for_each(|term| *term *= count);
                (guard.index.steps[channel], guard.extent) = (1, guard.extent * count as usize);
            }
            // What follows the channel alone is gathered by the remainder.
            if address.steps[pixel] == 0 && address.steps[channel] > 0 {
                let mut steps = vec![0; nest.extents.len()];
                (steps[pixel], steps[channel]) = (count, 1);
                let operands = [
                    body.source(ScalarType::I32, Source::Index(Affine { offset: 0, steps }), &[]),
                    body.constant(count as i32),
                ];
                args.insert(gathers.len(), body.apply(BinaryOp::RemUnsigned, &operands));
                gathers.push(Gather {
                    stride: std::mem::take(&mut address.steps[channel]),
                    extent: count as usize,
                });
            }
        }
        can_merge &= source.affines().into_iter().all(is_flat);
        body.source(nest.body[id].ty, source, &args)
    });
    merged.extents[channel] *= nest.extents[pixel];
    can_merge
        .then(|| merged.with_loops(&Vec::from_iter((0..pixel).chain([channel]).chain(nest.inner().rev()))))
}
