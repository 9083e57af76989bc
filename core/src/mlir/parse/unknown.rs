//! What to say of ops that have no row.

use indexmap::IndexMap;

use super::spelling::op_named;
use crate::mlir::Text;
use crate::{Error, Span, error, join};

const LINES_SHOWN: usize = 5;

/// The name of the op that `line` seems to start with.
fn op_in(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let start = if line.starts_with('%') { line.split_once('=')?.1.trim_start() } else { line };
    let start = start.strip_prefix('"').unwrap_or(start);
    let (name, rest) = start.split_at(
        start.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).unwrap_or(start.len()),
    );
    let is_key = rest.trim_start_matches(['"', ' ']).starts_with('=');
    (name.starts_with(char::is_alphabetic) && name.contains('.') && !is_key).then_some(name)
}

impl Text {
    /// The error for an op that has no row, with advice on what to do about it.
    pub fn unknown_op(&self, span: Span) -> Error {
        let name = self.slice(span);
        let dialect = name.split('.').next().unwrap_or_default();
        let advice = match dialect {
            "stablehlo" | "mhlo" | "chlo" => {
                "; convert the program with `stablehlo-opt --stablehlo-legalize-to-linalg`"
            }
            "torch" => "; export with torch-mlir's output type `linalg-on-tensors` or `tosa`",
            "onnx" => "; convert the model to linalg or TOSA with torch-mlir or onnx-mlir",
            "tf" | "tfl" => "; convert the model to TOSA with `tosa-converter-for-tflite`",
            _ => "",
        };
        error!(Unsupported, "the op `{}` is not supported{advice}", name.escape_debug()).at(span)
    }

    /// Lists the unknown ops after `first`, if there are any. Parsing cannot go on past an unknown op's own
    /// syntax, so this goes by how each line starts.
    pub(super) fn other_unknown_ops(&self, first: Span) -> Option<String> {
        let mut lines = IndexMap::<&str, Vec<usize>>::new();
        for (line, number) in self.as_str().lines().zip(1..).skip(self.line(first)) {
            if let Some(name) = op_in(line).filter(|name| op_named(name).is_none()) {
                lines.entry(name).or_default().push(number);
            }
        }
        let row = |(name, lines): (&&str, &Vec<usize>)| {
            let (shown, others) = lines.split_at(lines.len().min(LINES_SHOWN));
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            format!(
                "\n  `{name}`, line{} {}{more}",
                if lines.len() > 1 { "s" } else { "" },
                join(shown, ", ")
            )
        };
        (!lines.is_empty())
            .then(|| format!("these are not supported either:{}", join(lines.iter().map(row), "")))
    }
}
