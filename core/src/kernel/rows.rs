//! Sparse kernels that go along one row at a time, which suits a CPU and not a GPU.
//!
//! They are used only where [`Options::row_kernels`](crate::plan::Options::row_kernels) asks; nests, scans and
//! sorts can do all the same work. A *matrix* is two `I32` operands: positions, and coordinates that rise
//! within each row. Any operand may be empty. Values are `F32`, `F64` or `I32`.

/// What a row kernel computes, from which operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowKernel {
    /// From two matrices: how many coordinates each row of their union has.
    CountUnion,
    /// From two matrices and their union's positions: its coordinates, and for each matrix the place that
    /// each has in it, or -1.
    Union,
    /// From two matrices: how many coordinates each row of their product has.
    CountProduct,
    /// From two matrices, their product's positions, and their values: its coordinates and its values.
    Product,
    /// From a matrix, its values, a number for each row and one for each column: the latter, plus each
    /// column's entries times their rows' numbers, added in any order.
    Scatter,
}
