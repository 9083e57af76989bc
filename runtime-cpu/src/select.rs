//! Picks the method for a kernel.

use tensel_core::Result;
use tensel_core::kernel::{self, Nest, Structure, Window, Work};

use crate::block::Blocked;
use crate::contraction::Contraction;
use crate::depthwise::{Depthwise, narrow};
use crate::dots::Dots;
use crate::launch::{Method, Preparation};
use crate::pool::Pool;
use crate::relayout::Relayout;
use crate::resample::Resize;
use crate::scan::Scan;
use crate::segmented::{BlockRows, Segmented};
use crate::softmax::Softmax;
use crate::sort::Sort;
use crate::stage::Staged;
use crate::winograd::Winograd;

type Choice = Option<Box<dyn Method>>;

pub fn method(preparation: &mut Preparation) -> Result<Box<dyn Method>> {
    let kernel = preparation.kernel;
    Ok(match &kernel.work {
        Work::Nest(nest) => match tuned(preparation, nest)? {
            Some(method) => method,
            None => Box::new(Blocked::new(kernel, nest)?),
        },
        Work::Rows { kind, columns } => crate::rows::method(kernel, *kind, *columns),
        Work::Scan => Box::new(Scan::new(kernel.operands[0].len)?),
        Work::Sort { bound } => Box::new(Sort::new(kernel.operands[0].len, *bound)?),
    })
}

/// The method for the nest's structure, if there is one and it takes these types and strides.
fn tuned(preparation: &mut Preparation, nest: &Nest) -> Result<Choice> {
    let (level, kernel) = (preparation.level, preparation.kernel);
    let structure = kernel.structure(nest);
    // A product with one row or column gains from packing only if that is done in advance.
    let shares_nothing = match &structure {
        Structure::Contraction(it) => {
            (it.rows.is_empty() || it.columns.is_empty())
                && !(it.rows.is_empty() && preparation.is_constant(it.rhs.access.operand))
        }
        other => matches!(other, Structure::Reduce),
    };
    if shares_nothing && let Some(dots) = Dots::new(kernel, nest) {
        return Ok(Some(Box::new(dots)));
    }
    Ok(match structure {
        Structure::Relayout(relayout) => boxed(Relayout::new(kernel, nest, &relayout)),
        Structure::Resample(node, resample) => boxed(Resize::new(level, kernel, nest, node, resample)),
        Structure::Window(window) => match &window.weights {
            Some(_) => any_depthwise(preparation, nest, &window)?,
            None => boxed(Pool::new(preparation, nest, &window)?),
        },
        Structure::Contraction(contraction) => product(preparation, nest, &contraction)?,
        Structure::Segmented => match BlockRows::new(kernel, nest) {
            None => any_segmented(preparation, nest)?,
            blocks => boxed(blocks),
        },
        Structure::Reduce => boxed(Softmax::new(nest)),
        Structure::Map | Structure::Ordered => None,
    })
}

fn product(preparation: &mut Preparation, nest: &Nest, contraction: &kernel::Contraction) -> Result<Choice> {
    let kernel::Contraction { lhs, columns, batch, .. } = contraction;
    if let Some(winograd) = Winograd::new(preparation, nest, contraction)? {
        return Ok(Some(Box::new(winograd)));
    }
    let (extents, steps) = (&nest.extents, &lhs.access.address.steps);
    let staged = match (&extents[nest.outer..], nest.outer.checked_sub(2)) {
        // Groups with few results each fill the vectors together, if each element is repeated for its results.
        (_, Some(group))
            if columns[..] == [group + 1]
                && batch.contains(&group)
                && extents[group + 1] <= 8
                && extents[group] >= 8 =>
        {
            Staged::new(preparation, nest, (lhs.load, &[group, group + 1]), |preparation, nest| {
                depthwise(preparation, &nest.clone().simplified(&preparation.kernel.operands))
            })?
        }
        // A planar image is worth interleaving for Winograd's method.
        ([_, 3, 3], _) if steps[nest.outer + 2] == 1 => {
            Staged::new(preparation, nest, (lhs.load, &[nest.outer]), |preparation, nest| {
                let (kernel, nest) =
                    (preparation.kernel, &nest.clone().simplified(&preparation.kernel.operands));
                let Structure::Contraction(contraction) = kernel.structure(nest) else { return Ok(None) };
                Winograd::new(preparation, nest, &contraction).map(boxed)
            })?
        }
        _ => None,
    };
    if staged.is_some() {
        Ok(boxed(staged))
    } else {
        Contraction::new(preparation, nest, contraction).map(boxed)
    }
}

fn depthwise(preparation: &mut Preparation, nest: &Nest) -> Result<Choice> {
    match preparation.kernel.structure(nest) {
        Structure::Window(Window { input, weights: Some(weights), .. }) => {
            Depthwise::new(preparation, nest, &input, &weights).map(boxed)
        }
        _ => Ok(None),
    }
}

/// Vectors run along the last outer loop. An image that is not contiguous there is copied, and so is one with
/// very few channels: into whole rows if it can be, or else into planes.
fn any_depthwise(preparation: &mut Preparation, nest: &Nest, window: &Window) -> Result<Choice> {
    let last = nest.outer - 1;
    if last > 1
        && nest.extents[last] * 8 <= preparation.level.vector_bytes()
        && nest.extents[last - 1] >= 16
        && let Some(weights) = &window.weights
        && let Some(staged) = narrow::convolution(preparation, nest, [&window.input, weights])?
    {
        return Ok(Some(Box::new(staged)));
    }
    if last > 0 && nest.extents[last] * 16 <= preparation.level.vector_bytes() && nest.extents[last - 1] >= 32
    {
        let order = Vec::from_iter([last].into_iter().chain(0..last).chain(nest.inner()));
        let planar = &nest.with_loops(&order);
        if let Structure::Window(window) = preparation.kernel.structure(planar)
            && let Some(staged) = Staged::new(preparation, planar, (window.input.load, &[last]), depthwise)?
        {
            return Ok(Some(Box::new(staged)));
        }
    }
    match depthwise(preparation, nest)? {
        None => Staged::new(preparation, nest, (window.input.load, &[last]), depthwise).map(boxed),
        direct => Ok(direct),
    }
}

/// A dense factor whose gathered rows are not contiguous is transposed first.
fn any_segmented(preparation: &mut Preparation, nest: &Nest) -> Result<Choice> {
    let is_transposed = |access: &kernel::Access| {
        nest.outer == 2
            && !access.gathers.is_empty()
            && access.address.loops().eq([1])
            && access.address.steps[1] != 1
    };
    match nest.body.iter().find(|&(node, _)| nest.as_load(node).is_some_and(is_transposed)) {
        Some((load, _)) => Staged::new(preparation, nest, (load, &[1]), any_segmented).map(boxed),
        None => Segmented::new(preparation.kernel, nest).map(boxed),
    }
}

fn boxed(method: Option<impl Method + 'static>) -> Choice {
    method.map(|method| Box::new(method) as _)
}
