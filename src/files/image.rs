//! PNG and JPEG, as tensors of `1 x height x width x channels`.
//!
//! | Element | Black to white |
//! | --- | --- |
//! | a float | 0 to 1 |
//! | `i8` | -128 to 127, as TOSA and TFLite have it |
//! | `ui16` | 0 to 65,535 |
//! | another integer | 0 to 255 |

use std::io::{BufRead, Seek, Write};

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageEncoder, ImageError, ImageReader};
use tensel_core::host::{Number, Tensor};
use tensel_core::mlir::{Element, Shaped};
use tensel_core::{Error, Result, bail, error};

use super::io_error;

const JPEG_QUALITY: u8 = 92;

fn image_error(cause: ImageError) -> Error {
    match cause {
        ImageError::Limits(_) => error!(Limit, "the image is too large: {cause}"),
        _ => error!(Input, "{cause}"),
    }
}

fn is_signed_byte(element: Element) -> bool {
    element.is_integer() && !element.is_unsigned() && element.bits().is_ok_and(|bits| bits == 8)
}

/// Upright, as its EXIF data says. It has the channels and element of `expected`, and no batch if that has none.
pub(super) fn read(file: impl BufRead + Seek, expected: Option<&Shaped>) -> Result<Tensor> {
    let reader = ImageReader::new(file).with_guessed_format().map_err(io_error)?;
    let mut decoder = reader.into_decoder().map_err(image_error)?;
    image::Limits::default().reserve(decoder.total_bytes()).map_err(image_error)?;
    let orientation = decoder.orientation().map_err(image_error)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(image_error)?;
    image.apply_orientation(orientation);

    let (extents, color) =
        (expected.and_then(|expected| expected.shape.as_deref()).unwrap_or_default(), image.color());
    let is_deep = color.bytes_per_pixel() > color.channel_count();
    let element =
        expected.map_or(if is_deep { u16::ELEMENT } else { u8::ELEMENT }, |expected| expected.element);
    let channels = match extents {
        [_, _, .., Some(channels @ 1..=4)] => *channels as usize,
        _ => color.channel_count().into(),
    };
    let mut shape = vec![1, image.height() as usize, image.width() as usize, channels];
    shape.drain(..usize::from(extents.len() == 3));
    macro_rules! samples {
        ($($method:ident),+) => {
            [$(|image: DynamicImage| image.$method().into_raw()),+][channels - 1](image)
        };
    }
    let tensor = if element == u16::ELEMENT || (is_deep && element.is_float()) {
        let samples = samples!(into_luma16, into_luma_alpha16, into_rgb16, into_rgba16);
        if element.is_float() { fractions(shape, &samples, u16::MAX) } else { Tensor::new(shape, &samples) }
    } else {
        let samples = samples!(into_luma8, into_luma_alpha8, into_rgb8, into_rgba8);
        match element {
            _ if element.is_float() => fractions(shape, &samples, u8::MAX),
            _ if is_signed_byte(element) => {
                Tensor::new(shape, &Vec::from_iter(samples.iter().map(|sample| (sample ^ 0x80) as i8)))
            }
            _ => Tensor::new(shape, &samples),
        }
    };
    tensor?.converted(element)
}

fn fractions<T: Copy + Into<f32>>(shape: Vec<usize>, samples: &[T], white: T) -> Result<Tensor> {
    Tensor::new(shape, &Vec::from_iter(samples.iter().map(|&sample| sample.into() / white.into())))
}

/// Floats are clamped. An integer outside its range is refused.
pub(super) fn write(out: &mut impl Write, tensor: &Tensor, is_jpeg: bool) -> Result<()> {
    use ExtendedColorType::{L8, L16, La8, La16, Rgb8, Rgb16, Rgba8, Rgba16};
    let (height, width, channels) = match *tensor.shape() {
        [1, height, width, channels @ 1..=4] | [height, width, channels @ 1..=4] => (height, width, channels),
        [height, width] | [1, height, width] => (height, width, 1),
        _ => bail!(
            Input,
            "an image is 1 x height x width x channels, with 1 to 4 channels, not {:?}",
            tensor.shape()
        ),
    };
    let (element, mut colors) = (tensor.element(), [L8, La8, Rgb8, Rgba8]);
    let samples: Vec<u8> = match element {
        _ if element.is_float() => {
            let fractions = tensor.clone().converted(f32::ELEMENT)?;
            fractions.as_slice::<f32>()?.iter().map(|fraction| (fraction * 255.0 + 0.5) as u8).collect()
        }
        _ if is_signed_byte(element) => tensor.bytes().iter().map(|sample| sample ^ 0x80).collect(),
        Element::BOOL => tensor.bytes().iter().map(|sample| sample * u8::MAX).collect(),
        _ if element == u16::ELEMENT => {
            colors = [L16, La16, Rgb16, Rgba16];
            tensor.bytes().into()
        }
        _ => tensor.clone().converted(u8::ELEMENT)?.bytes().into(),
    };
    let (width, height, color) = (width as u32, height as u32, colors[channels - 1]);
    match is_jpeg {
        true => JpegEncoder::new_with_quality(out, JPEG_QUALITY).write_image(&samples, width, height, color),
        false => PngEncoder::new(out).write_image(&samples, width, height, color),
    }
    .map_err(image_error)
}
