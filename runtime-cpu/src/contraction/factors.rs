//! Decides how the two factors are multiplied, and how each is read for that.

use tensel_core::Result;
use tensel_core::kernel::{Affine, Factor, Nest};
use tensel_core::scalar::{Cast, Scalar, ScalarType};

use super::pack::Packer;
use super::tiles::{Depth, Multiplier, multiply};
use crate::launch::Preparation;
use crate::loops;
use crate::prelude::Prelude;
use crate::simd::product::{Doubles, Floats, Integers, Product, SignedBytes, Sums, Words};
use crate::stage::Stage;

pub struct Factors {
    pub multiply: Multiplier,
    pub sums: Sums,
    /// The lanes that a column takes.
    pub lanes: usize,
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
        fn by<P: Product>() -> (Multiplier, Sums, usize) {
            (multiply::<P>, P::SUMS, P::LANES)
        }
        let right = nest.body[rhs.load].ty;
        let ((multiply, sums, lanes), ty, excess) = match nest.body[nest.folds[0].term].ty {
            ScalarType::F32 => (by::<Floats>(), ScalarType::F32, 0),
            ScalarType::F64 if right == ScalarType::F64 => (by::<Doubles>(), right, 0),
            ScalarType::I32 if has_bytes => {
                (by::<SignedBytes>(), ScalarType::I8, (lhs.zero_point + 128) as i32)
            }
            ScalarType::I32 if fits_a_word(nest, lhs) && fits_a_word(nest, rhs) => {
                (by::<Words>(), ScalarType::I16, 0)
            }
            ScalarType::I32 if right == ScalarType::I32 || fits_a_word(nest, rhs) => {
                (by::<Integers>(), ScalarType::I32, 0)
            }
            _ => return Ok(None),
        };
        let (mut staging, mut address) = (None, lhs.access.address.clone());
        let zero_point = if ty == ScalarType::I8 { 0 } else { lhs.zero_point };
        if !lhs.access.guards.is_empty() || nest.body[lhs.load].ty != ty || zero_point != 0 {
            let Some(stage) = Stage::new(nest, lhs.load, &[]) else { return Ok(None) };
            staging = Some(stage.prelude(preparation, lhs.cast, Scalar::from_i64(ty, zero_point))?);
            address = stage.within.address;
        }

        // Elements that are close together on the left are read as one lane.
        let (inner, per_lane) = (Vec::from_iter(nest.inner()), (4 / ty.size()).max(1));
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
            sums,
            lanes,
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
