//! Sparse kernels that go along one row at a time, which suits a CPU and not a GPU.
//!
//! They are used only where [`Options::row_kernels`](crate::plan::Options::row_kernels) asks; nests, scans and
//! sorts can do all the same work. A *matrix* is two `I32` operands: positions, and coordinates that rise
//! within each row. Any operand may be empty. Values are `F32`, `F64` or `I32`.

/// What a row kernel computes, from which operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowKernel {
    /// From two matrices: how many coordinates each row of their union or intersection has.
    CountMerge(Keep),
    /// From two matrices and the positions of that: its coordinates, and for each matrix the place that
    /// each has in it, or -1.
    Merge(Keep),
    /// From two matrices: how many coordinates each row of their product has.
    CountProduct,
    /// From two matrices, their product's positions, and their values: its coordinates and its values.
    Product,
    /// From a matrix, its values, a dense row for each of its rows and one for each of its columns: the
    /// latter, plus each column's entries times their rows' dense rows, added in any order.
    Scatter,
}

/// The coordinates that a merge keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keep {
    /// Those in either matrix.
    Either,
    /// Those in both.
    Both,
}
