//! Decides how the two factors are multiplied, and how each is read for that.

use tensel_core::Result;
use tensel_core::kernel::{Affine, Factor, Nest};
use tensel_core::scalar::{Cast, ScalarType};

use super::pack::Packer;
use super::stage::staged;
use super::tiles::{Depth, Multiplier, multiply};
use crate::launch::Preparation;
use crate::loops;
use crate::prelude::Prelude;
use crate::simd::product::{Floats, SignedBytes, Words};

pub struct Factors {
    pub multiply: Multiplier,
    /// Makes the copy of the left factor that is read in its place.
    pub staging: Option<Prelude>,
    /// The byte address of a row of the left factor, to which `depth` adds.
    pub row_address: Affine,
    pub depth: Depth,
    pub packer: Packer,
}

/// Whether every value of an integer factor fits 16 bits.
pub fn fits_a_word(nest: &Nest, factor: &Factor) -> bool {
    match nest.body[factor.load].ty {
        ScalarType::I8 => factor.zero_point.abs() <= 255,
        ScalarType::I16 => factor.zero_point == 0 && factor.cast == Cast::Signed,
        _ => false,
    }
}

impl Factors {
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        [lhs, rhs]: [&Factor; 2],
        column: usize,
    ) -> Result<Option<Self>> {
        let is_byte =
            |factor: &Factor| nest.body[factor.load].ty == ScalarType::I8 && factor.cast == Cast::Signed;
        let has_bytes =
            preparation.level.has_byte_dot() && is_byte(lhs) && is_byte(rhs) && rhs.zero_point == 0;
        let (multiply, ty, excess): (Multiplier, _, _) = match nest.body[nest.folds[0].term].ty {
            ScalarType::F32 => (multiply::<Floats>, ScalarType::F32, 0),
            ScalarType::I32 if has_bytes => {
                (multiply::<SignedBytes>, ScalarType::I8, (lhs.zero_point + 128) as i32)
            }
            ScalarType::I32 if fits_a_word(nest, lhs) && fits_a_word(nest, rhs) => {
                (multiply::<Words>, ScalarType::I16, 0)
            }
            _ => return Ok(None),
        };
        let (mut staging, mut address) = (None, lhs.access.address.clone());
        if !lhs.access.guards.is_empty() || nest.body[lhs.load].ty != ty {
            let zero_point = if ty == ScalarType::I16 { lhs.zero_point } else { 0 };
            let Some((prelude, within)) = staged(preparation, nest, lhs, ty, zero_point)? else {
                return Ok(None);
            };
            (staging, address) = (Some(prelude), within);
        }

        // Elements that are close together on the left are read as one lane.
        let (inner, per_lane) = (Vec::from_iter(nest.inner()), 4 / ty.size());
        let [lefts, rights] = [&address, &rhs.access.address]
            .map(|address| loops::offsets(&inner, &nest.extents, &address.steps));
        let least = lefts.iter().copied().min().unwrap_or(0);
        let (mut steps, mut members) = (Vec::<i64>::new(), Vec::<Option<i64>>::new());
        for (left, right) in lefts.into_iter().zip(rights) {
            let member = steps.last().map(|first| (left - first) as usize);
            let member = member
                .filter(|&member| member < per_lane && members[members.len() - per_lane + member].is_none());
            if member.is_none() {
                steps.push(left);
                members.resize(members.len() + per_lane, None);
            }
            members[(steps.len() - 1) * per_lane + member.unwrap_or(0)] = Some(right);
        }
        let size = ty.size() as i64;
        let Ok(steps) = steps.iter().map(|step| u32::try_from((step - least) * size)).collect() else {
            return Ok(None);
        };
        Ok(Some(Self {
            multiply,
            staging,
            row_address: Affine {
                offset: (address.offset + least) * size,
                steps: address.steps.iter().map(|step| step * size).collect(),
            },
            depth: Depth::new(steps),
            packer: Packer::new(rhs, nest.body[rhs.load].ty, column, members, per_lane, excess),
        }))
    }
}
