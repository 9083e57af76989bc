//! A tensor typed in place.

use tensel_core::host::Tensor;
use tensel_core::mlir::Element;
use tensel_core::scalar::Scalar;
use tensel_core::{Result, ensure, error};

/// The tensor of `2x3xf32=1,2,3,4,5,6`. One value stands for all. `random` draws floats from -1 to 1 or
/// small integers, the same ones for the same `seed`.
///
/// ```
/// assert_eq!(tensel::files::literal("2x2xi8=7", 0)?.as_slice::<i8>()?, [7; 4]);
/// # Ok::<(), tensel::Error>(())
/// ```
pub fn literal(text: &str, seed: u64) -> Result<Tensor> {
    let (shaped, values) = text.split_once('=').unwrap_or((text, ""));
    let (mut name, mut shape) = (shaped, Vec::new());
    while let Some((Ok(extent), rest)) = name.split_once('x').map(|(extent, rest)| (extent.parse(), rest)) {
        shape.push(extent);
        name = rest;
    }
    super::check_rank(shape.len())?;
    let element = Element::named(name)
        .ok_or_else(|| error!(Input, "`{shaped}` is neither a file nor a type such as 2x3xf32"))?;
    let ty = element.storage()?;
    if values == "random" {
        let (mut random, bits) = (fastrand::Rng::with_seed(seed), element.bits()?.min(7));
        let draw = move || match ty.is_float() {
            true => Scalar::from_f64(ty, random.f64() * 2.0 - 1.0),
            false => Scalar::from_bits(ty, random.u64(..1 << (bits - 1).max(1))),
        };
        return Tensor::from_scalars(element, shape, std::iter::repeat_with(draw));
    }
    let values = values
        .split(',')
        .filter(|text| !text.is_empty())
        .map(|text| element.parse(text.trim()))
        .collect::<Result<Vec<_>>>()?;
    let tensor = Tensor::from_scalars(element, shape, values.iter().copied().cycle())?;
    ensure!(
        values.len() == 1 || values.len() == tensor.len(),
        Input,
        "{shaped} needs {} values or one, not {}",
        tensor.len(),
        values.len()
    );
    Ok(tensor)
}
