//! Matrix Market: every field and symmetry, as coordinates or as an array.

use std::io::Write;

use tensel_core::host::{Entries, HostValue};
use tensel_core::mlir::Element;
use tensel_core::{Result, bail, ensure};

use super::text::{Field, Lines, Table, words, write_entries};
use super::{Triangles, io_error};

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

struct Banner {
    rank: usize,
    is_array: bool,
    field: Field,
    symmetry: Symmetry,
}

fn banner(file: &[u8]) -> Result<Banner> {
    let line = file.trim_ascii_start().split(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default();
    let words: Vec<String> = words(line)
        .take(5)
        .map(|word| word[..word.len().min(40)].escape_ascii().to_string().to_lowercase())
        .collect();
    let [magic, object, format, field, symmetry] = &words[..] else {
        bail!(
            Input,
            "its first line must be like `%%MatrixMarket matrix coordinate real general`, not `{}`",
            words.join(" ")
        );
    };
    ensure!(
        magic.starts_with('%') && magic.trim_start_matches('%') == "matrixmarket",
        Input,
        "its first line must start with `%%MatrixMarket`"
    );
    let banner = Banner {
        rank: one_of(object, [("matrix", 2), ("vector", 1)])?,
        is_array: one_of(format, [("coordinate", false), ("array", true)])?,
        field: one_of(
            field,
            [
                ("real", Field::Real),
                ("double", Field::Real),
                ("integer", Field::Integer),
                ("unsigned-integer", Field::Unsigned),
                ("complex", Field::Complex),
                ("pattern", Field::Pattern),
            ],
        )?,
        symmetry: one_of(
            symmetry,
            [
                ("general", Symmetry::General),
                ("symmetric", Symmetry::Symmetric),
                ("skew-symmetric", Symmetry::Skew),
                ("hermitian", Symmetry::Hermitian),
            ],
        )?,
    };
    ensure!(!(banner.is_array && banner.field == Field::Pattern), Input, "an array cannot be a pattern");
    ensure!(
        !(banner.symmetry == Symmetry::Skew && banner.field == Field::Unsigned),
        Input,
        "unsigned integers cannot be skew-symmetric"
    );
    Ok(banner)
}

fn one_of<T: Copy, const N: usize>(word: &str, choices: [(&str, T); N]) -> Result<T> {
    match choices.iter().find(|(name, _)| *name == word) {
        Some(&(_, choice)) => Ok(choice),
        None => bail!(
            Input,
            "its first line has `{word}` in place of one of {}",
            choices.map(|(name, _)| name).join(", ")
        ),
    }
}

pub(super) fn read(file: &[u8], triangles: Triangles) -> Result<HostValue> {
    let (Banner { rank, is_array, field, symmetry }, mut lines) = (banner(file)?, Lines::new(file));
    let mut shape = lines.sizes(rank + usize::from(!is_array))?;
    let declared = shape.split_off(rank).pop();
    ensure!(
        symmetry == Symmetry::General || matches!(shape[..], [rows, columns] if rows == columns),
        Input,
        "a symmetric matrix must be square, not {shape:?}"
    );
    // An array lists its columns, from the diagonal down if it has a symmetry.
    let first_row = |column: usize| match symmetry {
        Symmetry::General => 0,
        _ => column + usize::from(symmetry == Symmetry::Skew),
    };
    let expected = declared.unwrap_or_else(|| match symmetry {
        Symmetry::General => shape.iter().product(),
        _ => (shape[0] + 1 - first_row(0)) * shape[0].saturating_sub(first_row(0)) / 2,
    });
    let mut table = lines.table(if is_array { &[] } else { &shape }, field)?;
    ensure!(
        table.len() == expected,
        Input,
        "its header promises {expected} entries, but it has {}",
        table.len()
    );
    if is_array && symmetry == Symmetry::General {
        return Ok(super::npy::from_column_major(&table.values(shape)?).into());
    }
    if is_array {
        let places = (0..shape[1])
            .flat_map(|column| (first_row(column)..shape[0]).map(move |row| (row as u32, column as u32)));
        table.coordinates = <[Vec<u32>; 2]>::from(places.unzip()).into();
    }
    if symmetry != Symmetry::General && triangles == Triangles::Both {
        add_mirror_images(&mut table, symmetry);
    }
    table.into_entries(shape).map(HostValue::Entries)
}

fn add_mirror_images(table: &mut Table, symmetry: Symmetry) {
    let parts = table.field.parts();
    for entry in 0..table.len() {
        let [row, column] = [0, 1].map(|d| table.coordinates[d][entry]);
        if row == column {
            continue;
        }
        table.coordinates[0].push(column);
        table.coordinates[1].push(row);
        for part in 0..parts {
            let value = table.values[entry * parts + part];
            let negated = if table.field == Field::Integer {
                value.wrapping_neg()
            } else {
                (-f64::from_bits(value)).to_bits()
            };
            table.values.push(
                if symmetry == Symmetry::Skew || (symmetry == Symmetry::Hermitian && part == 1) {
                    negated
                } else {
                    value
                },
            );
        }
    }
}

pub(super) fn write(out: &mut impl Write, entries: &Entries) -> Result<()> {
    let [rows, columns] = entries.shape[..] else {
        ensure!(
            entries.shape.len() == 1,
            Input,
            "Matrix Market holds matrices and vectors; use .tns for rank {}",
            entries.shape.len()
        );
        let coordinates = vec![entries.coordinates[0].clone(), vec![0; entries.values.len()]];
        return write(
            out,
            &Entries { shape: vec![entries.shape[0], 1], coordinates, values: entries.values.clone() },
        );
    };
    let field = match entries.values.element() {
        Element::Float(_) => "real",
        Element::Complex(_) => "complex",
        _ => "integer",
    };
    writeln!(
        out,
        "%%MatrixMarket matrix coordinate {field} general\n{rows} {columns} {}",
        entries.values.len()
    )
    .map_err(io_error)?;
    write_entries(out, entries)
}
