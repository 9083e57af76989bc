//! Packs the right factor into panels, whose rows are what one step along the depth multiplies by.

use std::cell::Cell;
use std::ops::Range;

use tensel_core::kernel::Factor;
use tensel_core::scalar::{Cast, ScalarType};

use crate::memory::{self, cast};
use crate::relayout::{Axis, Brick, transposer};
use crate::simd::widen::{Bf16, F16, Same, Signed, Unsigned, Widen};
use crate::simd::*;

type Kernel = fn(Level, &Packer, &Panel);

pub struct Packer {
    kernel: Kernel,
    /// For each step, the offsets of the `per_lane` elements that share a lane. Some may be missing.
    members: Vec<Option<i64>>,
    per_lane: usize,
    column_step: i64,
    zero_point: i32,
    /// What the left factor is read too high by. Unless that is 0, a panel ends with a row that undoes it.
    pub excess: i32,
}

/// A part of the factor, and the place for it.
pub struct Panel<'a> {
    pub from: &'a [Cell<u8>],
    pub origin: i64,
    pub steps: Range<usize>,
    pub columns: usize,
    pub to: &'a [Cell<i32>],
    pub pitch: usize,
}

impl Packer {
    pub fn new(
        factor: &Factor,
        ty: ScalarType,
        column: usize,
        members: Vec<Option<i64>>,
        per_lane: usize,
        excess: i32,
    ) -> Self {
        let (column_step, zero_point) = (factor.access.address.steps[column], factor.zero_point as i32);
        let is_run = members.windows(2).all(|pair| pair[0].map(|offset| offset + 1) == pair[1]);
        let is_copied = ty.size() == 4 && zero_point == 0;
        let kernel: Kernel = match (ty, factor.cast) {
            (ScalarType::F64, _) => doubles,
            _ if is_copied && is_run && column_step != 1 => transpose,
            _ if is_copied && column_step == 1 => copy,
            (ScalarType::F32 | ScalarType::I32, _) => pack::<Same<f32>>,
            (ScalarType::F16, _) => pack::<F16>,
            (ScalarType::BF16, _) => pack::<Bf16>,
            (ScalarType::I8, Cast::Unsigned) => pack::<Unsigned>,
            (ScalarType::I8, _) => pack::<Signed<i8, i32>>,
            _ => pack::<Signed<i16, i32>>,
        };
        Self { kernel, members, per_lane, column_step, zero_point, excess }
    }

    /// Whether some lanes lack a member.
    pub fn has_gaps(&self) -> bool {
        self.members.contains(&None)
    }

    pub fn pack(&self, level: Level, panel: &Panel) {
        (self.kernel)(level, self, panel);
    }

    #[inline(always)]
    fn pack_as<S: Isa, W: Widen>(&self, simd: S, panel: &Panel) {
        let (from, lanes, bits) =
            (cast::<u8, W::From>(panel.from), simd.lanes::<i32>(), 32 / self.per_lane as u32);
        let (per_lane, column_step, mask) =
            (self.per_lane, self.column_step, (u32::MAX >> (32 - bits)) as i32);
        let members = &self.members[panel.steps.start * per_lane..panel.steps.end * per_lane];
        let (zero, corrections) = (simd.splat(0_i32), &panel.to[panel.steps.len() * panel.pitch..]);
        if self.excess != 0 {
            simd.steps::<i32>(panel.columns).for_each(
                #[inline(always)]
                |column| simd.store(corrections, column, zero),
            );
        }
        for (step, members) in members.chunks_exact(per_lane).enumerate() {
            for column in simd.steps::<i32>(panel.columns) {
                let (mut packed, mut sum) = (zero, zero);
                for (member, offset) in members.iter().enumerate() {
                    let Some(offset) = offset else { continue };
                    let at = panel.origin + offset + column as i64 * column_step;
                    let mut narrow = simd.load_first(from, at as usize, from.len() - at as usize);
                    simd.prefetch_far(from.as_ptr().wrapping_add(at as usize + panel.pitch));
                    for lane in 1..if column_step == 1 { 0 } else { lanes.min(panel.columns - column) } {
                        narrow[lane] = from[(at + lane as i64 * column_step) as usize].get();
                    }
                    let elements = W::widen(simd, narrow).bitcast::<S::i32s>() - self.zero_point;
                    (packed, sum) = (packed | ((elements & mask) << (member as u32 * bits)), sum + elements);
                }
                simd.store(panel.to, step * panel.pitch + column, packed);
                if self.excess != 0 {
                    simd.store(corrections, column, simd.load(corrections, column) - sum * self.excess);
                }
            }
        }
    }
}

fn pack<W: Widen>(level: Level, packer: &Packer, panel: &Panel) {
    vectorized!(level, |simd| packer.pack_as::<_, W>(simd, panel))
}

fn doubles(_: Level, packer: &Packer, panel: &Panel) {
    let (from, to) = (cast::<u8, u64>(panel.from), cast::<i32, u64>(panel.to));
    for (row, offset) in to.chunks(panel.pitch / 2).zip(packer.members[panel.steps.clone()].iter().flatten())
    {
        let (row, first) = (&row[..panel.columns], panel.origin + offset);
        match packer.column_step {
            1 => memory::copy(row, &from[first as usize..][..row.len()]),
            step => row
                .iter()
                .zip(0..)
                .for_each(|(to, column)| to.set(from[(first + column * step) as usize].get())),
        }
    }
}

/// For whole lanes whose columns are contiguous.
fn copy(level: Level, packer: &Packer, panel: &Panel) {
    let &Panel { to, origin, columns, pitch, .. } = panel;
    let (from, offsets) = (cast::<u8, i32>(panel.from), &packer.members[panel.steps.clone()]);
    vectorized!(level, |simd| for (step, offset) in offsets.iter().flatten().enumerate() {
        let ahead = offsets.get(step + 12).copied().flatten().unwrap_or(*offset);
        for column in simd.steps::<i32>(columns) {
            simd.prefetch_far(from.as_ptr().wrapping_add((origin + ahead) as usize + column));
            let at = (origin + offset) as usize + column;
            simd.store(to, step * pitch + column, simd.load_first(from, at, from.len() - at));
        }
    })
}

/// For whole lanes whose depth is contiguous.
fn transpose(level: Level, packer: &Packer, panel: &Panel) {
    let rows = Axis { len: panel.steps.len(), from: 4, to: panel.pitch as i64 * 4 };
    let columns = Axis { len: panel.columns, from: packer.column_step * 4, to: 4 };
    let from_at = (panel.origin + packer.members[panel.steps.start].unwrap_or(0)) * 4;
    let brick = Brick {
        from: panel.from,
        to: cast(panel.to),
        from_at,
        to_at: 0,
        axes: [Axis::SINGLE, rows, columns],
        size: 4,
        streams: false,
    };
    brick.move_by(level, transposer(rows, columns, 4));
}
