//! `--input`: a file, or values typed in place.

use std::path::Path;

use tensel::{HostValue, Result, Tensor, Type};
use tensel_core::mlir::Element;
use tensel_core::scalar::Scalar;
use tensel_core::{ensure, error};

pub fn read_all(inputs: &[String], types: &[Type]) -> Result<Vec<HostValue>> {
    let (wanted, given) = (types.len(), inputs.len());
    ensure!(
        wanted == given,
        Input,
        "the function takes {wanted} arguments ({}), but {given} inputs were given",
        tensel_core::join(types, ", ")
    );
    let read = |(place, (input, ty)): (usize, (&String, _))| {
        let value = match input.split_once('=') {
            Some((shape, values)) if !Path::new(input).exists() => {
                typed(shape, values, place as u64).map(HostValue::Dense)
            }
            _ => tensel::files::read_as(input, ty),
        };
        value.map_err(|error| error.within(format_args!("argument {place}")))
    };
    inputs.iter().zip(types).enumerate().map(read).collect()
}

/// The tensor of `2x3xf32` and `1,2,3,4,5,6`, one value for all, or `random`.
fn typed(shaped: &str, values: &str, seed: u64) -> Result<Tensor> {
    let (mut name, mut shape) = (shaped, Vec::new());
    while let Some((Ok(extent), rest)) = name.split_once('x').map(|(extent, rest)| (extent.parse(), rest)) {
        shape.push(extent);
        name = rest;
    }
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
