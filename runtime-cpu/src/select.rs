//! Picks the method for a kernel.

use tensel_core::Result;
use tensel_core::kernel::{Nest, Structure, Work};

use crate::block::Blocked;
use crate::contraction::Contraction;
use crate::dots::Dots;
use crate::launch::{Method, Preparation};
use crate::relayout::Relayout;
use crate::resample::Resize;
use crate::scan::Scan;
use crate::segmented::Segmented;
use crate::softmax::Softmax;
use crate::sort::Sort;
use crate::window::{Depthwise, Pool};
use crate::winograd::Winograd;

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
fn tuned(preparation: &mut Preparation, nest: &Nest) -> Result<Option<Box<dyn Method>>> {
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
            Some(weights) => boxed(Depthwise::new(preparation, nest, &window.input, weights)?),
            None => boxed(Pool::new(kernel, nest, &window)),
        },
        Structure::Contraction(contraction) => match Winograd::new(preparation, nest, &contraction)? {
            None => boxed(Contraction::new(preparation, nest, &contraction)?),
            winograd => boxed(winograd),
        },
        Structure::Segmented => boxed(Segmented::new(kernel, nest)?),
        Structure::Reduce => boxed(Softmax::new(nest)),
        Structure::Map | Structure::Ordered => None,
    })
}

fn boxed(method: Option<impl Method + 'static>) -> Option<Box<dyn Method>> {
    method.map(|method| Box::new(method) as _)
}
