//! The `linalg` dialect. Each structured op is said as indexing maps and a body.

mod named;
mod pack;
mod reduction;
mod structured;

pub(super) use self::reduction::{Reduction, combination};
pub(super) use self::structured::{Space, Structured};
use super::Lowerer;
use super::num::{Num, Parts};
use super::tensor::{axes, axis, permutation};
use super::value::{Results, Value, one};
use crate::mlir::ops::Linalg;
use crate::mlir::{AffineMap, Operation};
use crate::scalar::{BinaryOp, UnaryOp};
use crate::{Result, bail, ensure};

impl<'g> Lowerer<'g> {
    pub fn linalg(&mut self, kind: Linalg, op: &'g Operation) -> Results<'g> {
        let rank_of = |this: &Self, place| Ok::<_, crate::Error>(this.operand(op, place)?.extents()?.len());
        let count = op.operands.len();
        let maps = match kind {
            Linalg::Index => return one(self.point[axis(op, "dim", self.point.len())?]),
            Linalg::Pack => return one(self.pack(op)?),
            Linalg::Unpack => return one(self.unpack(op)?),
            Linalg::Softmax => return self.softmax(op),
            Linalg::Contract => return self.contract(op),
            Linalg::Elementwise => return self.elementwise_kind(op),
            Linalg::Yield => unreachable!("terminators are not lowered as ops"),
            Linalg::Generic => {
                let (maps, loops) = (
                    op.maps("indexing_maps")?,
                    op.read("iterator_types", "a list", |list| list.as_array_of(Some))?.len(),
                );
                ensure!(
                    maps.iter().all(|map| map.dimensions == loops),
                    Invalid,
                    "each indexing map must take the op's {loops} loops"
                );
                maps
            }
            Linalg::FillRng2d => {
                let is_valid = matches!(self.types(&op.operands)[..], [ref a, ref b, ref seed, _] if [a, b, seed].map(|ty| ty.to_string()) == ["f64", "f64", "i32"]);
                ensure!(
                    is_valid,
                    Invalid,
                    "needs a minimum and a maximum of f64, a seed of i32, and a destination"
                );
                [vec![AffineMap::picking(2, []); 3], vec![identity(2)]].concat()
            }
            Linalg::Map => vec![identity(rank_of(self, 0)?); count],
            Linalg::Transpose => {
                let rank = rank_of(self, 0)?;
                let order = permutation(op, "permutation", rank)?;
                vec![identity(rank), AffineMap::picking(rank, order)]
            }
            Linalg::Broadcast | Linalg::Reduce => {
                let rank = rank_of(self, usize::from(kind == Linalg::Broadcast))?;
                let dropped = axes(op, "dimensions", rank)?;
                let mut maps =
                    [identity(rank), AffineMap::picking(rank, (0..rank).filter(|d| !dropped.contains(d)))];
                maps.rotate_left(usize::from(kind == Linalg::Broadcast));
                maps.into_iter().flat_map(|map| vec![map; count / 2]).collect()
            }
        };
        let body = |this: &mut Self, args: &[Parts<'g>]| match kind {
            Linalg::Transpose | Linalg::Broadcast => Ok(vec![args[0].clone()]),
            Linalg::FillRng2d => Ok(vec![pseudorandom(&this.point, args).into()]),
            _ => this.body_region(op, args),
        };
        self.structured(&Structured { op, maps, body: &body })
    }

    fn body_region(&mut self, op: &'g Operation, args: &[Parts<'g>]) -> Result<Vec<Parts<'g>>> {
        let region = op.region(0)?;
        ensure!(
            region.operations.last().is_some_and(|end| end.kind.is_terminator()),
            Invalid,
            "its body must end with linalg.yield"
        );
        // Before MLIR 22, the body of `linalg.map` did not take the destination's element.
        let takes_inputs_only =
            op.kind == crate::mlir::OpKind::Linalg(Linalg::Map) && region.arguments.len() + 1 == args.len();
        let args =
            args[..args.len() - usize::from(takes_inputs_only)].iter().cloned().map(Value::Number).collect();
        self.region(region, args)?.iter().map(Value::parts).collect()
    }

    fn softmax(&mut self, op: &Operation) -> Results<'g> {
        let (input, output) = (self.array(op, 0)?, self.array(op, 1)?);
        ensure!(
            input.element.is_float() && input.element == output.element,
            Invalid,
            "needs floats of one type"
        );
        self.require_same_shape("the destination", &output.shape, &input.shape)?;
        let (axis, wide) = (axis(op, "dimension", input.rank())?, input.ty.arithmetic());
        let greatest =
            self.reduce_axis(&input.shape, axis, wide, |this, at| this.reduce(BinaryOp::Max, input.at(at)))?;
        let row = |at: &[Num<'g>]| [&at[..axis], &[at[axis].like(0)], &at[axis + 1..]].concat();
        let weights = self.generate(wide, &input.shape, |at| {
            (input.at(at).widened() - greatest.at(&row(at))).unary(UnaryOp::Exp)
        })?;
        let scale = self.reduce_axis(&input.shape, axis, wide, |this, at| {
            let total = this.reduce(BinaryOp::Add, weights.at(at));
            total.like(1) / total
        })?;
        let at = self.outer(&input.shape);
        let value = (weights.at(&at) * scale.at(&row(&at))).to(input.ty);
        match output.view {
            Some(_) => self.update(&output, &at, value).map(|_| Vec::new()),
            None => one(self.store(input.element, &input.shape, &at, value)?),
        }
    }
}

/// One step of a linear congruential generator for each index, scaled to the range: `fill_rng_2d`.
fn pseudorandom<'g>(at: &[Num<'g>], args: &[Parts<'g>]) -> Num<'g> {
    let [least, greatest, seed, old] = [0, 1, 2, 3].map(|place| args[place][0]);
    let state = at.iter().fold(seed, |state, index| (index.to(state.ty()) + state) * 1_103_515_245 + 12_345);
    ((state.to(least.ty()) + i64::from(i32::MAX)) * ((greatest - least) * 2.328_306_4e-10) + least)
        .to(old.ty())
}

fn identity(rank: usize) -> AffineMap {
    AffineMap::picking(rank, 0..rank)
}

/// The inputs and the destinations of a structured op.
fn operand_counts(op: &Operation) -> Result<[usize; 2]> {
    let counts = [op.group(0).len(), op.group(1).len()];
    if counts[1] == 0 || counts[0] + counts[1] != op.operands.len() {
        bail!(Invalid, "needs `ins` and `outs` operands");
    }
    Ok(counts)
}
