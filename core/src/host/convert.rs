//! A tensor's numbers as another type.

use super::{Number, Tensor};
use crate::mlir::{Element, Signedness};
use crate::scalar::{Cast, Scalar};
use crate::{Result, bail, ensure};

fn is_signless(element: Element) -> bool {
    matches!(element, Element::Integer(_, Signedness::Signless) | Element::Index)
}

impl Tensor {
    /// The same numbers as another type. Floats round; a number that an integer type cannot hold is
    /// refused, with its place. A signless integer holds both its signed and its unsigned range.
    pub fn converted(self, element: Element) -> Result<Self> {
        let (ty, bits) = (element.storage()?, element.bits()?);
        let is_same =
            ty == self.ty && element.parts() == self.element.parts() && bits == self.element.bits()?;
        if is_same && (element == self.element || is_signless(element)) {
            return Ok(Self { element, ..self });
        }
        ensure!(element.parts() >= self.element.parts(), Input, "complex numbers do not fit {element}");
        let least = if element.is_unsigned() { 0 } else { -1_i128 << (bits - 1) };
        let range = least..1 << (bits - u32::from(!is_signless(element) && !element.is_unsigned()));
        let mut converted = Self::zeros(element, self.shape.clone())?;
        let (spacing, bytes) = (element.parts() / self.element.parts(), converted.bytes_mut());
        let fits = |&number: &i64| range.contains(&number.into());

        // What numpy and text give by default has loops of its own.
        let misfit = match (self.element, element.is_integer().then(|| ty.size())) {
            (f64::ELEMENT, _) if element == f32::ELEMENT => {
                self.narrow(bytes, |_| true, |wide: f64| wide as f32)?
            }
            (i64::ELEMENT, Some(1)) => self.narrow(bytes, fits, |wide: i64| wide as i8)?,
            (i64::ELEMENT, Some(4)) => self.narrow(bytes, fits, |wide: i64| wide as i32)?,
            _ => self.scalars().enumerate().position(|(place, scalar)| {
                let sign = if self.element.is_unsigned() { Cast::Unsigned } else { Cast::Signed };
                let whole = match sign {
                    _ if ty.is_float() => None,
                    _ if self.ty.is_float() => {
                        Some(if scalar.as_f64().fract() == 0.0 { scalar.as_f64() as i128 } else { i128::MAX })
                    }
                    Cast::Unsigned => Some(scalar.bits().into()),
                    _ => Some(scalar.as_i64().into()),
                };
                whole
                    .map_or_else(|| sign.eval(scalar, ty), |whole| Scalar::from_bits(ty, whole as u64))
                    .write(bytes, place * spacing);
                whole.is_some_and(|whole| !range.contains(&whole))
            }),
        };
        match misfit {
            Some(place) => {
                bail!(Input, "element {place}, which is {}, does not fit {element}", self.format(place))
            }
            None => Ok(converted),
        }
    }

    /// Casts each element into `bytes`. Gives the place of the first that does not fit.
    fn narrow<A: Number, B: Number>(
        &self,
        bytes: &mut [u8],
        fits: impl Fn(&A) -> bool,
        cast: impl Fn(A) -> B,
    ) -> Result<Option<usize>> {
        Ok(self.as_slice()?.iter().zip(bytemuck::cast_slice_mut(bytes)).position(|(wide, narrow)| {
            *narrow = cast(*wide);
            !fits(wide)
        }))
    }
}
