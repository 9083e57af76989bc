//! The values that reach a shader as data: a launch's scalars, and a dynamic kernel's numbers.
//!
//! While a shader is being written, such a number stands in its text between two marks, so that equal
//! expressions are still seen to be equal. At the end each occurrence gets a slot of its own: the text then
//! does not depend on which numbers happened to coincide.

use super::COMPONENTS;
use crate::Word;

const MARK: char = '§';

/// A `u32` that is read from the uniforms.
pub(super) fn as_data(value: u32) -> String {
    format!("{MARK}{value}{MARK}")
}

/// A `u32` that is data if the kernel is dynamic.
pub(super) fn number(value: u32, dynamic: bool) -> String {
    if dynamic { as_data(value) } else { format!("{value}u") }
}

#[derive(Default)]
pub(super) struct Uniforms {
    words: Vec<Word>,
}

impl Uniforms {
    pub fn param(&mut self, index: usize, high: bool) -> String {
        let word = Word::Param { index, high };
        self.words.iter().position(|&other| other == word).map_or_else(|| self.add(word), slot)
    }

    fn add(&mut self, word: Word) -> String {
        self.words.push(word);
        slot(self.words.len() - 1)
    }

    /// Replaces each number that is data with its slot.
    pub fn resolve(&mut self, text: &str) -> String {
        let piece = |(place, piece): (usize, &str)| match piece.parse() {
            Ok(value) if place % 2 == 1 => self.add(Word::Number(value)),
            _ => piece.to_owned(),
        };
        text.split(MARK).enumerate().map(piece).collect()
    }

    /// The declaration of the uniform buffer, and its contents.
    pub fn finish(self) -> (String, Vec<Word>) {
        let vectors = self.words.len().div_ceil(4);
        let declaration = format!("@group(1) @binding(0) var<uniform> launch: array<vec4<u32>, {vectors}>;");
        (if vectors > 0 { declaration } else { String::new() }, self.words)
    }
}

fn slot(number: usize) -> String {
    format!("launch[{}].{}", number / 4, COMPONENTS[number % 4])
}
