//! Text with host scalars in it, for failed checks and for printing.

use std::fmt;

use crate::body::NodeId;
use crate::scalar::Scalar;

/// Sets a scalar's number apart in a formatted string. Text from the program never has it.
const MARK: char = '\u{1}';

/// Text that is completed as the plan runs.
#[derive(Clone, Debug)]
pub struct Message(pub Vec<Piece>);

/// A part of a [`Message`].
#[derive(Clone, Debug)]
pub enum Piece {
    /// Fixed text.
    Text(String),
    /// A number, as C's `%g` or `%d` writes it.
    Number(NodeId),
    /// An integer read as unsigned.
    Unsigned(NodeId),
}

impl Message {
    /// What stands for a scalar in a string that is on its way to [`Self::parse`].
    pub fn placeholder(node: NodeId) -> String {
        format!("{MARK}{}{MARK}", node.index())
    }

    /// Text from the program, made safe to format into a message.
    pub fn quote(text: &str) -> String {
        text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
    }

    /// The message that `text` and its placeholders stand for.
    pub fn parse(text: &str) -> Self {
        let piece = |(place, part): (usize, &str)| match part.parse() {
            Ok(index) if place % 2 == 1 => Piece::Number(NodeId::from_index(index)),
            _ => Piece::Text(part.into()),
        };
        Self(text.split(MARK).enumerate().map(piece).collect())
    }

    /// The scalars in it.
    pub fn scalars(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Number(node) | Piece::Unsigned(node) => Some(*node),
            Piece::Text(_) => None,
        })
    }

    /// The text, with `?` for each scalar that has no value.
    pub fn render(&self, value: impl Fn(NodeId) -> Option<Scalar>) -> String {
        let render = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::Unsigned(node) => value(*node).map(|value| value.bits().to_string()),
            Piece::Number(node) => value(*node).map(|value| match value.ty().is_float() {
                true => general_format(value.as_f64()),
                false => value.as_i64().to_string(),
            }),
        };
        self.0.iter().map(|piece| render(piece).unwrap_or("?".into())).collect()
    }
}

/// C's `%g`: six significant digits, with an exponent only for very large and very small numbers.
fn general_format(value: f64) -> String {
    const DIGITS: i32 = 6;
    let scientific = format!("{value:.*e}", DIGITS as usize - 1);
    let Some((mantissa, Ok(exponent))) = scientific.split_once('e').map(|(m, e)| (m, e.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    match (-4..DIGITS).contains(&exponent) {
        true => trimmed(&format!("{value:.*}", (DIGITS - 1 - exponent) as usize)),
        false => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => write!(f, "{}", text.escape_debug()),
            Piece::Number(node) | Piece::Unsigned(node) => write!(f, "{{s{}}}", node.index()),
        })
    }
}

#[test]
fn numbers_print_as_in_c() {
    let printed = [0.0, 1.5, -100000.0, 1234567.0, 0.0001, 0.00001234, 999999.5, f64::INFINITY, f64::NAN]
        .map(general_format);
    assert_eq!(printed, ["0", "1.5", "-100000", "1.23457e+06", "0.0001", "1.234e-05", "1e+06", "inf", "nan"]);
}
