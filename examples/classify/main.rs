//! Classifies a photograph with ResNet-18, and prints the five likeliest of ImageNet's classes.
//!
//! `cargo run --release --example classify -- model.safetensors photo.jpg [labels.txt]`
//!
//! The weights are those of <https://huggingface.co/timm/resnet18.a1_in1k>. The labels are 1,000 lines.

mod resnet;

use std::error::Error;
use std::io::Write;

use image::imageops::FilterType;
use tensel::{Device, Program, Runtime, View, ViewMut};

const SIDE: u32 = 224;
const CLASSES: usize = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [weights, photo, labels @ ..] = &arguments[..] else {
        return Err("usage: classify model.safetensors photo.jpg [labels.txt]".into());
    };
    let labels = labels.first().map(std::fs::read_to_string).transpose()?.unwrap_or_default();
    let program = Program::parse("resnet18.mlir", resnet::program(&std::fs::read(weights)?)?)?;
    let network = Runtime::new(&Device::Auto)?.load(&program, None)?;

    let pixels = image::open(photo)?.resize_to_fill(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f();
    let (shape, mut scores) = ([1, SIDE as usize, SIDE as usize, 3], vec![0.0_f32; CLASSES]);
    network
        .call_into(&[View::new(&shape, &pixels)?], &mut [ViewMut::new(&[1, 1, 1, CLASSES], &mut scores)?])?;

    let mut classes = Vec::from_iter(0..CLASSES);
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let total: f32 = scores.iter().map(|score| score.exp()).sum();
    for &class in &classes[..5] {
        let (percent, label) =
            (100.0 * scores[class].exp() / total, labels.lines().nth(class).unwrap_or_default());
        writeln!(std::io::stdout(), "{percent:5.1}%  class {class:3}  {label}")?;
    }
    Ok(writeln!(std::io::stdout(), "ran on {}", network.choice())?)
}
