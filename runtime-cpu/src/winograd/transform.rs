//! The one-dimensional transforms of Winograd's F(2, 3) and F(4, 3), and their use on squares of vectors.
//!
//! Both evaluate at 0, ±`A` and infinity, and the larger at ±`B` too. These points lose fewer digits than
//! the usual ±1 and ±2, and cost no more where multiplications are fused.

use std::cell::Cell;

use crate::simd::*;

const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;

/// Six vectors, of which the smaller transform uses four.
type Line<S> = [<S as Simd>::f32s; 6];

#[derive(Clone, Copy)]
pub enum Transform {
    Filter,
    Input,
    Output,
}

impl Transform {
    /// How many values go in and come out, if `points` are multiplied.
    #[inline(always)]
    const fn sizes(self, points: usize) -> [usize; 2] {
        match self {
            Self::Filter => [3, points],
            Self::Input => [points, points],
            Self::Output => [points, points - 2],
        }
    }

    #[inline(always)]
    fn line<S: Isa, const POINTS: usize>(self, d: Line<S>) -> Line<S> {
        macro_rules! both_signs {
            ($even:expr, $odd:expr, $point:expr) => {{
                let (even, odd) = ($even, $odd);
                (odd.mul_add($point, even), odd.mul_add(-$point, even))
            }};
        }
        match (self, POINTS) {
            (Self::Filter, 4) => {
                let (plus, minus) = both_signs!(d[0] + d[2], d[1], 1.0_f32);
                [d[0], plus * 0.5, minus * 0.5, d[2], d[0], d[0]]
            }
            (Self::Input, 4) => [d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1], d[0], d[0]],
            (Self::Output, 4) => [d[0] + d[1] + d[2], d[1] - d[2] + d[3], d[0], d[0], d[0], d[0]],
            (Self::Filter, _) => {
                let (a, b) = (
                    both_signs!(d[2].mul_add(AA, d[0]), d[1], A),
                    both_signs!(d[2].mul_add(BB, d[0]), d[1], B),
                );
                let (at_a, at_b) = (0.5 / (AA * (AA - BB)), 0.5 / (BB * (BB - AA)));
                [d[0] * (1.0 / (AA * BB)), a.0 * at_a, a.1 * at_a, b.0 * at_b, b.1 * at_b, d[2]]
            }
            (Self::Input, _) => {
                let a = both_signs!(d[2].mul_add(-BB, d[4]), d[1].mul_add(-BB, d[3]), A);
                let b = both_signs!(d[2].mul_add(-AA, d[4]), d[1].mul_add(-AA, d[3]), B);
                let first = d[0].mul_add(AA * BB, d[2].mul_add(-(AA + BB), d[4]));
                [first, a.0, a.1, b.0, b.1, d[1].mul_add(AA * BB, d[3].mul_add(-(AA + BB), d[5]))]
            }
            (Self::Output, _) => {
                let (even, odd) = ([d[1] + d[2], d[3] + d[4]], [d[1] - d[2], d[3] - d[4]]);
                let last = odd[0].mul_add(AA * A, odd[1].mul_add(BB * B, d[5]));
                [
                    d[0] + even[0] + even[1],
                    odd[0].mul_add(A, odd[1] * B),
                    even[0].mul_add(AA, even[1] * BB),
                    last,
                    d[0],
                    d[0],
                ]
            }
        }
    }

    /// Transforms a square. `load` gives its rows, and the result's element at `[row, column]` is stored at
    /// `at + row * steps[0] + column * steps[1]`.
    ///
    /// For an input, gives the sum of the squares of five results. Every element has a part in one of them.
    #[inline(always)]
    pub fn square<S: Isa, const POINTS: usize>(
        self,
        simd: S,
        load: impl Fn(usize) -> Line<S>,
        (to, at, steps): (&[Cell<f32>], usize, [usize; 2]),
    ) -> S::f32s {
        let ([inputs, outputs], zeros) = (self.sizes(POINTS), [simd.splat(0_f32); 6]);
        let (mut rows, mut probe) = ([zeros; 6], zeros[0]);
        unrolled!(row in POINTS, if row < inputs {
            rows[row] = self.line::<S, POINTS>(load(row));
        });
        unrolled!(column in POINTS, if column < outputs {
            let line = [rows[0][column], rows[1][column], rows[2][column], rows[3][column], rows[4][column], rows[5][column]];
            let line = self.line::<S, POINTS>(line);
            simd.store_strided(to, at + column * steps[1], steps[0], &line[..outputs]);
            if column == 0 || column == POINTS - 1 {
                probe = line[0].mul_add(line[0], line[POINTS - 1].mul_add(line[POINTS - 1], probe));
            } else if column == 1 {
                probe = line[1].mul_add(line[1], probe);
            }
        });
        probe
    }
}

/// A row of `N` vectors that start `step` elements apart.
#[inline(always)]
pub fn load_line<S: Isa, const N: usize>(simd: S, from: &[Cell<f32>], at: usize, step: usize) -> Line<S> {
    let (mut line, vectors) = ([simd.splat(0_f32); 6], simd.load_strided::<f32, N>(from, at, step));
    unrolled!(index in N, line[index] = vectors[index]);
    line
}
