//! Lets the vectors of an elementwise nest run on from one row into the next, where rows have an odd length.

use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::{Access, Affine, Gather, Nest, Source};
use tensel_core::scalar::{BinaryOp, ScalarType};

use super::row_major;
use crate::method::{SHORT_LOOP, accesses, vector_len};
use crate::planner::Planner;

impl Planner<'_> {
    /// The nest as one loop, if that gives it vectors. A broadcast becomes a gather by part of the index.
    pub fn flattened(&self, nest: &Nest) -> Option<Nest> {
        if !nest.folds.is_empty() || nest.outer < 2 || self.kernel.dynamic {
            return None;
        }
        let (last, order) = (nest.outer - 1, row_major(&nest.extents, 0..nest.outer));
        let is_dense = |affine: &Affine| affine.steps == order.steps;
        let (row, is_narrow) =
            (nest.extents[last], |access: &Access| self.kernel.operands[access.operand].ty.size() < 4);
        let runs_along = |access: &Access| access.guards.is_empty() && access.address.steps[last].abs() <= 1;
        // Whole words spare narrow stores their atomics. Wide ones gain only if a load gets vectors too.
        let gains = nest.stores.iter().any(|store| is_narrow(&store.access))
            || accesses(nest).skip(nest.stores.len()).any(|load| is_dense(&load.address));
        let is_odd = row > SHORT_LOOP && !row.is_multiple_of(vector_len(&self.kernel, nest, last).min(4));
        if !(is_odd
            && gains
            && accesses(nest).all(runs_along)
            && nest.stores.iter().all(|store| is_dense(&store.access.address)))
        {
            return None;
        }

        // The last loop takes over all the others.
        let along_last = |affine: &Affine| Affine {
            offset: affine.offset,
            steps: (0..nest.outer).map(|l| i64::from(l == last && is_dense(affine))).collect(),
        };
        let index_of = |body: &mut Body<Source>, l: usize| -> NodeId {
            let flat = body.source(ScalarType::I32, Source::Index(along_last(&order)), &[]);
            let [step, extent] =
                [order.steps[l] as i32, nest.extents[l] as i32].map(|value| body.constant(value));
            let quotient = body.apply(BinaryOp::DivUnsigned, &[flat, step]);
            body.apply(BinaryOp::RemUnsigned, &[quotient, extent])
        };
        let mut flat = nest.rebuilt(|body, id, source, args| match source {
            Source::Load(access) => {
                let (mut load, mut args) =
                    (Access { address: along_last(&access.address), ..access.clone() }, args.to_vec());
                for l in access.address.loops().filter(|_| !is_dense(&access.address)) {
                    load.gathers.push(Gather { stride: access.address.steps[l], extent: nest.extents[l] });
                    args.push(index_of(body, l));
                }
                body.source(nest.body[id].ty, Source::Load(load), &args)
            }
            Source::Index(index) => index.loops().fold(body.constant(index.offset as i32), |sum, l| {
                let factors = [index_of(body, l), body.constant(index.steps[l] as i32)];
                let term = body.apply(BinaryOp::Mul, &factors);
                body.apply(BinaryOp::Add, &[sum, term])
            }),
            _ => body.source(nest.body[id].ty, source.clone(), args),
        });
        flat.stores.iter_mut().for_each(|store| store.access.address = along_last(&store.access.address));
        flat.extents.fill(1);
        flat.extents[last] = nest.outer_points();
        Some(flat.simplified(&self.kernel.operands))
    }
}
