//! Pools over large overlapping windows in two passes: along each row of the image, then down the rows.

use tensel_core::Result;
use tensel_core::kernel::{Access, Nest, Source, Structure, Window};

use super::{only_folds, row_major, storing};
use crate::planner::Planner;

/// A row's total must save this many terms, and serve this many windows, to be worth its trip to memory.
const LEAST_SHARING: usize = 6;

impl Planner<'_> {
    /// Runs a nest in two passes, if it is such a pooling.
    pub fn separate(&mut self, nest: &Nest) -> Option<Result<()>> {
        let Structure::Window(Window { combine, input, weights: None }) = self.kernel.structure(nest) else {
            return None;
        };
        let (within, ty) = (nest.outer, nest.body[nest.folds[0].term].ty);
        let (step, height) = (input.access.address.steps[within], nest.extents[within]);
        // The image must see the loop `down` and the loop `within` only as `stride * down + within`.
        let (down, stride) = (0..nest.outer).find_map(|down| {
            let stride = input.access.address.steps[down].checked_div(step).filter(|&stride| stride > 0)?;
            let slides =
                input.access.affines().all(|affine| affine.steps[down] == stride * affine.steps[within]);
            (slides && height.min(nest.extents[down]) >= LEAST_SHARING * stride as usize)
                .then_some((down, stride))
        })?;

        let mut rows = only_folds(nest, &[0]);
        rows.folds[0].init = rows.body.constant(combine.identity(ty)?);
        rows = rows.with_affines(|affine| affine.steps[down] = affine.steps[within]);
        (rows.extents[down], rows.extents[within]) = (stride as usize * (nest.extents[down] - 1) + height, 1);
        if rows.inner_points() < LEAST_SHARING || rows.outer_points() * ty.size() > self.target.binding_bytes
        {
            return None;
        }
        let totals =
            Access::plain(self.scratch(ty, rows.outer_points()), row_major(&rows.extents, 0..nest.outer));

        let (mut columns, mut load) = (nest.clone(), totals.clone());
        load.address.steps[within] = load.address.steps[down];
        load.address.steps[down] *= stride;
        columns.folds[0].term = columns.body.source(ty, Source::Load(load), &[]);
        columns.extents[within + 1..].fill(1);
        Some([storing(rows, &[totals]), columns].into_iter().try_for_each(|pass| self.piece(pass, true)))
    }
}
