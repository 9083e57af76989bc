//! What Matrix Market and FROSTT files share: lines of coordinates from 1, each followed by a value.

use std::io::Write;

use tensel_core::backend::MAX_ELEMENTS;
use tensel_core::host::{Entries, Number, Tensor, zeroed};
use tensel_core::mlir::Element;
use tensel_core::scalar::ScalarType;
use tensel_core::{Result, bail, ensure, error};

use super::io_error;

/// A thread is worth starting for this much text.
const BYTES_PER_THREAD: usize = 1 << 20;

/// The lines of a file that are not blank or a comment.
#[derive(Clone)]
pub(super) struct Lines<'a> {
    file: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let rest = self.rest.trim_ascii_start();
            let line;
            (line, self.rest) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
            if !matches!(line.first()?, b'%' | b'#') {
                return Some(line);
            }
        }
    }
}

pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn quoted(word: &[u8]) -> String {
    format!("`{}`", word[..word.len().min(40)].escape_ascii())
}

fn whole_number(word: &[u8]) -> Option<u64> {
    let digit =
        |number: u64, byte: &u8| number.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
    word.strip_prefix(b"+").unwrap_or(word).iter().try_fold(0, digit)
}

/// What follows an entry's coordinates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Unsigned,
    Complex,
    /// Nothing: every entry is 1.
    Pattern,
}

/// Entries as they are read: coordinates from 0, and the bits of each value's 64-bit parts.
pub(super) struct Table {
    pub coordinates: Vec<Vec<u32>>,
    pub values: Vec<u64>,
    pub field: Field,
}

impl Field {
    pub fn parts(self) -> usize {
        if self == Self::Complex { 2 } else { 1 }
    }

    fn parse(self, word: &[u8]) -> Option<u64> {
        match (self, word.strip_prefix(b"-")) {
            (Self::Integer, Some(digits)) => {
                0_i64.checked_sub_unsigned(whole_number(digits)?).map(|value| value as u64)
            }
            (Self::Integer, None) => whole_number(word).filter(|&value| value <= i64::MAX as u64),
            (Self::Unsigned, _) => whole_number(word),
            _ => fast_float2::parse::<f64, _>(word).ok().map(f64::to_bits),
        }
    }
}

impl Table {
    pub fn len(&self) -> usize {
        self.values.len() / self.field.parts()
    }

    /// Room for `entries`.
    fn new(rank: usize, field: Field, entries: usize) -> Result<Self> {
        fn room<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
            zeroed(len).map(|mut room| {
                room.clear();
                room
            })
        }
        let coordinates = (0..rank).map(|_| room(entries)).collect::<Result<_>>()?;
        Ok(Self { coordinates, values: room(entries * field.parts())?, field })
    }

    /// Takes an entry from the start of `text` in one pass, if it is written in the usual way. Gives the rest.
    fn push_plain<'a>(&mut self, mut text: &'a [u8], extents: &[usize]) -> Option<&'a [u8]> {
        let mut coordinates = [0; 4];
        for (coordinate, &extent) in coordinates.get_mut(..extents.len())?.iter_mut().zip(extents) {
            let mut number = 0_u64;
            text = text.strip_prefix(b" ").unwrap_or(text);
            while let [digit @ b'0'..=b'9', rest @ ..] = text
                && number <= extent as u64
            {
                (number, text) = (10 * number + u64::from(digit - b'0'), rest);
            }
            *coordinate = (1..=extent as u64).contains(&number).then(|| number as u32 - 1)?;
        }
        let (value, len) = match self.field {
            Field::Pattern => (1.0, 0),
            Field::Real => {
                text = if extents.is_empty() { text } else { text.strip_prefix(b" ")? };
                fast_float2::parse_partial::<f64, _>(text).ok()?
            }
            _ => return None,
        };
        let rest = text[len..].strip_prefix(b"\r").unwrap_or(&text[len..]).strip_prefix(b"\n")?;
        self.coordinates.iter_mut().zip(coordinates).for_each(|(list, coordinate)| list.push(coordinate));
        self.values.push(value.to_bits());
        Some(rest)
    }

    fn push(&mut self, line: &[u8], extents: &[usize]) -> Result<()> {
        let mut words = words(line);
        let mut next = |what: &str| words.next().ok_or_else(|| error!(Input, "{what} is missing"));
        for (list, &extent) in self.coordinates.iter_mut().zip(extents) {
            let word = next("a coordinate")?;
            match whole_number(word).filter(|coordinate| (1..=extent as u64).contains(coordinate)) {
                Some(coordinate) => list.push(coordinate as u32 - 1),
                None => bail!(Input, "{} is not a coordinate from 1 to {extent}", quoted(word)),
            }
        }
        for _ in 0..self.field.parts() {
            let word = if self.field == Field::Pattern { b"1" } else { next("a value")? };
            let kind = if matches!(self.field, Field::Integer | Field::Unsigned) {
                "a 64-bit integer"
            } else {
                "a number"
            };
            self.values
                .push(self.field.parse(word).ok_or_else(|| error!(Input, "{} is not {kind}", quoted(word)))?);
        }
        words
            .next()
            .filter(|word| !matches!(word[0], b'%' | b'#'))
            .map_or(Ok(()), |word| Err(error!(Input, "{} is one number too many", quoted(word))))
    }

    pub fn values(&self, shape: Vec<usize>) -> Result<Tensor> {
        let element = match self.field {
            Field::Integer => Element::int(64),
            Field::Unsigned => u64::ELEMENT,
            Field::Complex => Element::Complex(ScalarType::F64),
            Field::Real | Field::Pattern => Element::Float(ScalarType::F64),
        };
        Tensor::from_bytes(element, shape, bytemuck::cast_slice(&self.values))
    }

    pub fn into_entries(self, shape: Vec<usize>) -> Result<Entries> {
        Ok(Entries { shape, values: self.values(vec![self.len()])?, coordinates: self.coordinates })
    }
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { file, rest: file }
    }

    /// Says which line of the file `error` is about: the one just taken.
    fn blame(&self, error: tensel_core::Error) -> tensel_core::Error {
        let taken = &self.file[..self.rest.as_ptr().addr() - self.file.as_ptr().addr()];
        let [feeds, returns] = [b'\n', b'\r'].map(|ending| memchr::memchr_iter(ending, taken).count());
        error.within(format_args!("line {}", feeds.max(returns) + 1))
    }

    /// The next line, which has `count` sizes.
    pub fn sizes(&mut self, count: usize) -> Result<Vec<usize>> {
        let line = self.next().ok_or_else(|| error!(Input, "it ends before its sizes"))?;
        let size = |word: &[u8]| {
            let size = whole_number(word).ok_or_else(|| error!(Input, "{} is not a size", quoted(word)))?;
            ensure!(
                size <= MAX_ELEMENTS as u64,
                Limit,
                "a size of {size} is past the limit of {MAX_ELEMENTS}"
            );
            Ok(size as usize)
        };
        let sizes = words(line).map(size).collect::<Result<Vec<_>>>().map_err(|error| self.blame(error))?;
        if sizes.len() == count {
            Ok(sizes)
        } else {
            Err(self.blame(error!(Input, "expected {count} sizes, found {}", sizes.len())))
        }
    }

    /// All remaining lines as entries, read by several threads.
    pub fn table(mut self, extents: &[usize], field: Field) -> Result<Table> {
        let all = self.rest;
        let (share, mut pieces) = (BYTES_PER_THREAD.max(self.rest.len() / threads()), Vec::new());
        while let Some(end) = self.rest.get(share..).and_then(|after| memchr::memchr(b'\n', after)) {
            let (piece, rest) = self.rest.split_at(share + end);
            pieces.push(Self { rest: piece, ..self });
            self.rest = rest;
        }
        pieces.push(self);
        // The first table gets room for all.

        let read = move |(place, mut lines): (usize, Self)| {
            let entries = memchr::memchr_iter(b'\n', if place == 0 { all } else { lines.rest }).count();
            let mut table = Table::new(extents.len(), field, entries + 1)?;
            loop {
                lines.rest = lines.rest.trim_ascii_start();
                if let Some(rest) = table.push_plain(lines.rest, extents) {
                    lines.rest = rest;
                } else if let Some(line) = lines.next() {
                    table.push(line, extents).map_err(|error| lines.blame(error))?;
                } else {
                    return Ok(table);
                }
            }
        };
        let mut tables = in_parallel(pieces.into_iter().enumerate(), read)?;
        let mut whole = tables.remove(0);
        for part in tables {
            whole.coordinates.iter_mut().zip(part.coordinates).for_each(|(list, more)| list.extend(more));
            whole.values.extend(part.values);
        }
        Ok(whole)
    }
}

/// Does each of `pieces` on a thread of its own.
fn in_parallel<P: Send, T: Send>(
    pieces: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (mut pieces, work) = (pieces.into_iter(), &work);
    std::thread::scope(|scope| {
        let first = pieces.next();
        let others: Vec<_> = pieces.map(|piece| scope.spawn(move || work(piece))).collect();
        let others = others
            .into_iter()
            .map(|other| other.join().map_err(|_| error!(Bug, "a thread for the file failed"))?);
        first.map(work).into_iter().chain(others).collect()
    })
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(super) fn write_entries(out: &mut impl Write, entries: &Entries) -> Result<()> {
    const LINES_PER_THREAD: usize = 1 << 16;
    let (values, mut starts) =
        (&entries.values, (0..entries.values.len()).step_by(LINES_PER_THREAD).peekable());
    let lines = |start: usize| {
        let (mut text, mut whole, mut float) = (String::new(), itoa::Buffer::new(), ryu::Buffer::new());
        for entry in start..values.len().min(start + LINES_PER_THREAD) {
            entries.coordinates.iter().for_each(|list| text.extend([whole.format(list[entry] + 1), " "]));
            match values.element() {
                f32::ELEMENT => text += float.format(bytemuck::cast_slice::<_, f32>(values.bytes())[entry]),
                f64::ELEMENT => text += float.format(bytemuck::cast_slice::<_, f64>(values.bytes())[entry]),
                _ => text += &values.format(entry),
            }
            text.push('\n');
        }
        Ok(text)
    };
    let threads = threads();
    while starts.peek().is_some() {
        let texts = in_parallel(starts.by_ref().take(threads), lines)?;
        texts.iter().try_for_each(|text| out.write_all(text.as_bytes())).map_err(io_error)?;
    }
    Ok(())
}
