//! `linalg.pack` and `linalg.unpack`: a reshape and a transpose, with guards only for partial tiles.
//!
//! One that moves nothing comes out as a plain copy, which the optimizer turns into a view.

use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::{Output, require};
use crate::lower::num::Num;
use crate::lower::tensor::{axes, permutation};
use crate::mlir::{Operation, ValueId};
use crate::{Result, ensure};

/// How a packed tensor's axes relate to those of the plain one.
struct Tiling<'g> {
    /// For each plain axis, the packed axis that counts its tiles, and the one inside them if it is tiled.
    axes: Vec<(usize, Option<usize>)>,
    packed: Vec<Num<'g>>,
}

impl<'g> Tiling<'g> {
    /// The packed axes in the order that a plain tensor with no partial tile has them.
    fn plain_order(&self) -> Vec<usize> {
        self.axes.iter().flat_map(|&(outer, inner)| [outer].into_iter().chain(inner)).collect()
    }

    /// The plain shape with its partial tiles filled out.
    fn padded(&self) -> Vec<Num<'g>> {
        self.axes
            .iter()
            .map(|&(outer, inner)| {
                inner.map_or(self.packed[outer], |inner| self.packed[outer] * self.packed[inner])
            })
            .collect()
    }

    /// Where packed element `at` is in the plain tensor.
    fn locate(&self, at: &[Num<'g>]) -> Vec<Num<'g>> {
        self.axes
            .iter()
            .map(|&(outer, inner)| {
                inner.map_or(at[outer], |inner| at[outer] * self.packed[inner] + at[inner])
            })
            .collect()
    }

    fn is_even(&self, plain: &Array<'g>) -> Num<'g> {
        plain
            .graph
            .all(self.padded().into_iter().zip(&plain.shape).map(|(padded, &extent)| padded.eq(extent)))
    }
}

impl<'g> Lowerer<'g> {
    fn tiling(
        &mut self,
        op: &Operation,
        plain: &Array<'g>,
        packed: &Array<'g>,
        dynamic_tiles: &[ValueId],
    ) -> Result<Tiling<'g>> {
        ensure!(
            plain.element == packed.element,
            Invalid,
            "the source and the destination have different element types"
        );
        let rank = plain.rank();
        let (tiled, tiles) =
            (axes(op, "inner_dims_pos", rank)?, self.mixed(op, "static_inner_tiles", dynamic_tiles)?);
        ensure!(tiled.len() == tiles.len(), Invalid, "needs one tile size for each of `inner_dims_pos`");
        require!(
            self,
            self.graph.all(tiles.iter().map(|tile| tile.gt(0))),
            "the tile sizes {tiles:?} must be positive"
        );
        let is_permuted = op.integers("outer_dims_perm").is_ok_and(|order| !order.is_empty());
        let order = if is_permuted { permutation(op, "outer_dims_perm", rank)? } else { (0..rank).collect() };

        let tile_of = |d: usize| tiled.iter().position(|&tiled| tiled == d);
        let counts = order
            .iter()
            .map(|&d| tile_of(d).map_or(plain.shape[d], |tile| plain.shape[d].ceil_div(tiles[tile])));
        let expected: Vec<Num> = counts.chain(tiles.iter().copied()).collect();
        self.require_same_shape("the packed tensor", &packed.shape, &expected)?;
        let axes = (0..rank).map(|d| {
            (order.iter().position(|&outer| outer == d).unwrap_or(d), tile_of(d).map(|tile| rank + tile))
        });
        let packed = expected
            .iter()
            .zip(&packed.shape)
            .map(|(&expected, &found)| if expected.known().is_some() { expected } else { found });
        Ok(Tiling { axes: axes.collect(), packed: packed.collect() })
    }

    pub(super) fn pack(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (plain, packed) = (self.array(op, 0)?, self.array(op, 1)?);
        let tiling = self.tiling(op, &plain, &packed, op.group(3))?;
        if op.group(2).is_empty() {
            require!(
                self,
                tiling.is_even(&plain),
                "the tiles do not divide the shape {:?}, so it needs a padding value",
                plain.shape
            );
            let order = tiling.plain_order();
            let split = plain.reshaped(order.iter().map(|&d| tiling.packed[d]).collect());
            return self.generate(plain.element, &tiling.packed, |at| {
                split.get(&order.iter().map(|&d| at[d]).collect::<Vec<_>>())
            });
        }
        let padding = self.element_of(op, 2, plain.element)?;
        self.generate(plain.element, &tiling.packed, |at| plain.get_or(&tiling.locate(at), &padding))
    }

    pub(super) fn unpack(&mut self, op: &Operation) -> Result<Array<'g>> {
        let (packed, plain) = (self.array(op, 0)?, self.array(op, 1)?);
        let tiling = self.tiling(op, &plain, &packed, op.group(2))?;
        let packed = packed.reshaped(tiling.packed.clone());
        if tiling.is_even(&plain).is_surely(true) {
            return Ok(self.transpose(&packed, &tiling.plain_order())?.reshaped(plain.shape));
        }
        let (result, at) = (self.unwritten(plain.element, &plain.shape)?, self.outer(&tiling.packed));
        Ok(self
            .emit_one(Output { guarded: true, ..Output::new(&result, &tiling.locate(&at), packed.get(&at)) }))
    }
}
