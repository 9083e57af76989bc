//! Reads tokens straight from the text. Every method skips the blanks and comments before its token.

use super::Parser;
use crate::{Error, Result, Span, ensure, error};

/// How deep regions, brackets and expressions may nest.
const MAX_DEPTH: usize = 128;

fn is_word_part(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl<'a> Parser<'a> {
    /// The text from the next token on.
    pub(super) fn rest(&mut self) -> &'a str {
        loop {
            let rest = self.text[self.position..].trim_ascii_start();
            self.position = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.position += memchr::memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len());
        }
    }

    /// Where the next token starts.
    pub(super) fn start(&mut self) -> usize {
        self.rest();
        self.position
    }

    /// From `start` to the end of the last token.
    pub(super) fn span_from(&self, start: usize) -> Span {
        let length = self.text[start..self.position].trim_ascii_end().len();
        Span { start: start as u32, end: (start + length) as u32 }
    }

    /// Whether `token` comes next: punctuation, or a whole word.
    pub(super) fn sees(&mut self, token: &str) -> bool {
        let ends_in_word = token.bytes().next_back().is_some_and(is_word_part);
        (self.rest().strip_prefix(token))
            .is_some_and(|after| !(ends_in_word && after.bytes().next().is_some_and(is_word_part)))
    }

    /// Takes `token` if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.position += if seen { token.len() } else { 0 };
        seen
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// The error for a next token that is not `what`.
    pub(super) fn expected(&mut self, what: &str) -> Error {
        let (rest, start) = (self.rest(), self.position);
        let Some(first) = rest.chars().next() else {
            let end = self.text.trim_ascii_end().len() as u32;
            return error!(Invalid, "expected {what}, but the file ends").at(Span { start: end, end });
        };
        let word =
            rest.bytes().skip(first.len_utf8()).take(40).take_while(|&byte| is_word_part(byte)).count();
        let found = &rest[..first.len_utf8() + word];
        let span = Span { start: start as u32, end: (start + found.len()) as u32 };
        error!(Invalid, "expected {what}, found `{}`", found.escape_debug()).at(span)
    }

    /// Takes the bytes that pass `test`, with no skipping first.
    pub(super) fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[self.position..];
        let length = rest.bytes().take_while(|&byte| test(byte)).count();
        self.position += length;
        &rest[..length]
    }

    /// Whether a bare word comes next.
    pub(super) fn sees_word(&mut self) -> bool {
        self.rest().starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    }

    /// A bare word.
    pub(super) fn word(&mut self, what: &str) -> Result<&'a str> {
        if self.sees_word() { Ok(self.take_while(is_word_part)) } else { Err(self.expected(what)) }
    }

    /// The name after `sigil`, as in `%x`, `#map` or `^bb0`.
    pub(super) fn name(&mut self, sigil: &str) -> Result<&'a str> {
        self.expect(sigil)?;
        let name = match self.text[self.position..].starts_with(|first: char| first.is_ascii_digit()) {
            true => self.take_while(|byte| byte.is_ascii_digit()),
            false => self.take_while(|byte| is_word_part(byte) || byte == b'-'),
        };
        if name.is_empty() { Err(self.expected(&format!("a name after `{sigil}`"))) } else { Ok(name) }
    }

    /// Whether a number comes next.
    pub(super) fn sees_number(&mut self) -> bool {
        self.rest().starts_with(|first: char| first.is_ascii_digit() || first == '-')
    }

    /// A decimal integer.
    pub(super) fn integer(&mut self) -> Result<i64> {
        if !self.sees_number() {
            return Err(self.expected("an integer"));
        }
        let start = self.position;
        self.position += 1;
        self.take_while(|byte| byte.is_ascii_digit());
        let digits = &self.text[start..self.position];
        digits.parse().map_err(|_| error!(Invalid, "this is not a 64-bit integer").at(self.span_from(start)))
    }

    /// The span between a string's quotes.
    pub(super) fn raw_string(&mut self) -> Result<Span> {
        self.expect("\"")?;
        let start = self.position;
        let bytes = self.text.as_bytes();
        let mut end = start;
        loop {
            let found = bytes.get(end..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest));
            end += found.unwrap_or(0);
            match found.map(|_| bytes[end]) {
                Some(b'"') => break,
                Some(b'\\') => end += 2,
                _ => return Err(error!(Invalid, "this string is never closed").at(self.span_from(start - 1))),
            }
        }
        self.position = end + 1;
        Ok(Span { start: start as u32, end: end as u32 })
    }

    /// A string, with its escapes resolved.
    pub(super) fn string(&mut self) -> Result<String> {
        let span = self.raw_string()?;
        let (mut rest, mut bytes) = (self.source.slice(span).as_bytes(), Vec::new());
        while !rest.is_empty() {
            let (byte, length) = match *rest {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', quoted @ (b'"' | b'\\'), ..] => (quoted, 2),
                [b'\\', ..] => match rest.get(1..3).map(const_hex::decode_to_array) {
                    Some(Ok([byte])) => (byte, 3),
                    _ => return Err(error!(Invalid, "this string has an unknown escape").at(span)),
                },
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A word or a string.
    pub(super) fn key(&mut self) -> Result<String> {
        if self.sees("\"") { self.string() } else { Ok(self.word("a name")?.into()) }
    }

    /// Skips to just after the bracket that closes one already taken.
    pub(super) fn skip_to_close(&mut self) -> Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            let Some(next) = self.rest().chars().next() else {
                return Err(self.expected("a closing bracket"));
            };
            if next == '"' {
                self.raw_string()?;
            } else if !(self.eat("->") || self.eat(">=") || self.eat("<=")) {
                self.position += next.len_utf8();
                depth = depth + usize::from("([{<".contains(next)) - usize::from(")]}>".contains(next));
            }
        }
        Ok(())
    }

    /// One or more items with commas between them.
    pub(super) fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between two brackets.
    pub(super) fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.nested(|parser| parser.separated(item))? };
        self.expect(close)?;
        Ok(items)
    }

    /// Runs `inner` one level deeper, so that no input can overflow the stack.
    pub(super) fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.deepen()?;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub(super) fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, Limit, "the program nests more than {MAX_DEPTH} levels deep");
        Ok(())
    }
}
