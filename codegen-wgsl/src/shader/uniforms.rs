//! The values that reach a shader as data: a launch's scalars, and a dynamic kernel's numbers.

use crate::Word;

pub(super) struct Uniforms {
    dynamic: bool,
    words: Vec<Word>,
}

impl Uniforms {
    pub fn new(dynamic: bool) -> Self {
        Self { dynamic, words: Vec::new() }
    }

    pub fn number(&mut self, value: u32) -> String {
        if self.dynamic { self.word(Word::Number(value)) } else { format!("{value}u") }
    }

    pub fn word(&mut self, word: Word) -> String {
        match self.words.iter().position(|&other| other == word) {
            Some(slot) => format!("launch.{}", self.field(slot)),
            None => self.own_slot(word),
        }
    }

    /// A new field, even if another holds the same.
    pub fn own_slot(&mut self, word: Word) -> String {
        self.words.push(word);
        format!("launch.{}", self.field(self.words.len() - 1))
    }

    fn field(&self, slot: usize) -> String {
        match self.words[slot] {
            Word::Number(_) => format!("number{slot}"),
            Word::Param { index, high } => format!("param{index}{}", if high { "_high" } else { "" }),
        }
    }

    pub fn declaration(&self) -> String {
        if self.words.is_empty() {
            return String::new();
        }
        let fields: String =
            (0..self.words.len()).map(|slot| format!("    {}: u32,\n", self.field(slot))).collect();
        format!("struct Launch {{\n{fields}}}\n\n@group(1) @binding(0) var<uniform> launch: Launch;")
    }

    pub fn into_words(self) -> Vec<Word> {
        self.words
    }
}
