//! TOSA's `apply_scale_32` on vectors, with the zero point and clamp that follow it.

use super::*;

/// Multipliers and shifts, in the form that takes the fewest instructions to apply.
#[derive(Clone, Copy)]
pub struct Scaler<S: Isa> {
    simd: S,
    multiplier: S::i32s,
    /// For each half of the 64-bit products: what rounds them, and their shift up to 32.
    round: (S::u64s, S::u64s),
    first_shift: (S::u64s, S::u64s),
    second_shift: S::i32s,
    /// The sign bit, in the lanes that round twice.
    twice: S::i32s,
    /// Whether that matters.
    tests_signs: bool,
    /// Whether every result comes from the upper half of its product, to which `round` adds the zero point.
    is_high: bool,
    /// Whether they do, signs do not matter, and the clamp is to the range of a byte.
    only_saturates: bool,
    output: Output,
}

impl<S: Isa> Scaler<S> {
    /// Only the first `used` lanes matter.
    #[inline(always)]
    pub fn new(
        simd: S,
        [multiplier, shift]: [S::i32s; 2],
        used: usize,
        double_round: bool,
        output: Output,
    ) -> Self {
        let shift = simd.first::<i32>(used).select(shift, simd.splat(32_i32));
        let is_high = (shift - 32).bitcast::<S::u32s>().simd_le(20).all_true()
            && output.zero_point.unsigned_abs() < 256;
        let twice = ((simd.splat(31_i32) - shift) & i32::MIN) & if double_round { -1 } else { 0 };
        let (less, nudge) =
            (simd.halves(((shift - 1) & 63).bitcast()), simd.halves(twice.bitcast::<S::u32s>() >> 1));
        let (half, first_shift) = (
            simd.splat(if is_high { 2 * i64::from(output.zero_point) + 1 } else { 1 } as u64),
            shift.min(32),
        );
        // Under a ReLU, it makes no difference which way negative results round.
        let tests_signs = double_round
            && (output.least < output.zero_point || (multiplier | (shift - 32)).simd_lt(0).any_true());
        Self {
            simd,
            multiplier,
            round: ((half << less.0) + nudge.0, (half << less.1) + nudge.1),
            first_shift: simd.halves((first_shift & 63).bitcast()),
            second_shift: (shift - first_shift) & 31,
            twice,
            tests_signs,
            only_saturates: is_high && !tests_signs && (output.least, output.greatest) == (-128, 127),
            is_high,
            output,
        }
    }

    /// Gives the results as `T`, in the leading lanes.
    #[inline(always)]
    pub fn apply<T: Lane, const N: usize>(&self, values: [S::i32s; N]) -> [Vector<S, T>; N] {
        let (simd, Output { least, greatest, .. }) = (self.simd, self.output);
        let mut results = [simd.splat(T::default()); N];
        if size_of::<T>() == 1 && self.only_saturates {
            unrolled!(index in N, results[index] = simd.saturated_bytes(self.apply_to(values[index], true, false)).bitcast());
            return results;
        }
        let scaled = match (self.is_high, self.tests_signs) {
            (true, false) if size_of::<T>() > 1 => each!(values in N, self.apply_to(values, true, false)),
            (true, _) => each!(values in N, self.apply_to(values, true, true)),
            (false, _) => each!(values in N, self.apply_to(values, false, true)),
        };
        unrolled!(index in N, results[index] = simd.narrowed::<T>(scaled[index].max(least).min(greatest)));
        results
    }

    #[inline(always)]
    fn apply_to(&self, value: S::i32s, is_high: bool, tests_signs: bool) -> S::i32s {
        let products = self.simd.multiply_halves(value, self.multiplier);
        let mut sums = (products.0 + self.round.0, products.1 + self.round.1);
        if tests_signs {
            let negative = self.simd.halves((value & self.twice).bitcast());
            sums = (sums.0 - negative.0, sums.1 - negative.1);
        }
        // The sign matters only past 32 bits, where a 32-bit shift can supply it.
        match is_high {
            true => self.simd.join_halves(sums.0 >> 32, sums.1 >> 32) >> self.second_shift,
            false => {
                let low = self.simd.join_halves(sums.0 >> self.first_shift.0, sums.1 >> self.first_shift.1);
                (low >> self.second_shift) + self.output.zero_point
            }
        }
    }
}

/// What follows the scaling: a zero point is added, and the sum is clamped.
#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub zero_point: i32,
    pub least: i32,
    pub greatest: i32,
}
