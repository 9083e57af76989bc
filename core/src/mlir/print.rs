//! Prints a module in the generic form, which the parser reads back as the same module.

use std::fmt::{self, Display, Formatter};

use super::{Attribute, Blob, Element, Elements, ElementsData, Module, OpKind, Operation, Region, ValueId};
use crate::join;
use crate::scalar::Scalar;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.symbols.iter().try_for_each(|op| self.operation(f, op, 0))?;
        if self.resources.is_empty() {
            return Ok(());
        }
        let mut resources: Vec<_> = self.resources.iter().collect();
        resources.sort_by_key(|(name, _)| *name);
        let blobs =
            resources.iter().map(|(name, blob)| format!("{}: \"0x01000000{}\"", quoted(name), hex(blob)));
        writeln!(f, "{{-# dialect_resources: {{ builtin: {{ {} }} }} #-}}", join(blobs, ", "))
    }
}

impl Module {
    fn operation(&self, f: &mut Formatter<'_>, op: &Operation, indent: usize) -> fmt::Result {
        write!(f, "{:indent$}", "")?;
        if !op.results.is_empty() {
            write!(f, "{} = ", join(&op.results, ", "))?;
        }
        let name = if op.kind == OpKind::Unknown { self.text.slice(op.span) } else { op.kind.name() };
        write!(f, "\"{name}\"({})", join(&op.operands, ", "))?;
        for (index, region) in op.regions.iter().enumerate() {
            f.write_str(if index == 0 { " (" } else { ", " })?;
            self.region(f, region, indent)?;
        }
        if !op.regions.is_empty() {
            f.write_str(")")?;
        }
        let mut attributes = op.attributes.clone();
        if !op.groups.is_empty() {
            attributes.push((
                "operandSegmentSizes".into(),
                Attribute::integers(op.groups.iter().map(|&n| n.into())),
            ));
        }
        let types = |values: &[ValueId]| join(values.iter().map(|&value| self.type_of(value)), ", ");
        writeln!(
            f,
            " {} : ({}) -> ({})",
            Attribute::Dictionary(attributes),
            types(&op.operands),
            types(&op.results)
        )
    }

    fn region(&self, f: &mut Formatter<'_>, region: &Region, indent: usize) -> fmt::Result {
        let arguments = region.arguments.iter().map(|&value| format!("{value}: {}", self.type_of(value)));
        writeln!(f, "{{ ^bb0({}):", join(arguments, ", "))?;
        region.operations.iter().try_for_each(|op| self.operation(f, op, indent + 2))?;
        write!(f, "{:indent$}}}", "")
    }
}

impl Display for ValueId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Number(value, element) => write!(f, "{} : {element}", number(*value, *element)),
            Self::String(string) => f.write_str(&quoted(string)),
            Self::Type(ty) => write!(f, "{ty}"),
            Self::Array(items) => write!(f, "[{}]", join(items, ", ")),
            Self::Dictionary(fields) => {
                write!(
                    f,
                    "{{{}}}",
                    join(fields.iter().map(|(key, value)| format!("{} = {value}", quoted(key))), ", ")
                )
            }
            Self::Elements(elements) => write!(f, "{elements} : {}", elements.ty),
            Self::AffineMap(map) => write!(f, "affine_map<{map}>"),
            Self::Encoding(encoding) => write!(f, "{encoding}"),
            Self::Opaque(text) => f.write_str(text),
        }
    }
}

impl Display for Elements {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let element = self.ty.element().map_err(|_| fmt::Error)?;
        match &self.data {
            ElementsData::Splat(blob) | ElementsData::Dense(blob) => {
                write!(f, "dense<\"0x{}\">", packed(blob, element))
            }
            ElementsData::Resource(name) => write!(f, "dense_resource<{}>", quoted(name)),
            ElementsData::Sparse { coordinates, values } => {
                let coordinates = const_hex::encode(bytemuck::cast_slice::<i64, u8>(coordinates));
                write!(f, "sparse<\"0x{coordinates}\", \"0x{}\">", packed(values, element))
            }
        }
    }
}

/// Floats are printed by their bits, which loses nothing.
fn number(value: Scalar, element: Element) -> String {
    match element {
        Element::Float(_) => format!("{:#x}", value.bits()),
        _ if element.is_unsigned() => value.bits().to_string(),
        _ => value.as_i64().to_string(),
    }
}

fn hex(blob: &Blob) -> String {
    let mut bytes = vec![0; blob.len()];
    blob.read(0, &mut bytes);
    const_hex::encode(bytes)
}

/// The digits of `blob`, less the bytes that only tensel's wider storage has.
fn packed(blob: &Blob, element: Element) -> String {
    let (Element::Integer(bits, _), Ok(storage)) = (element, element.storage()) else { return hex(blob) };
    let digits = hex(blob);
    let starts = (0..digits.len()).step_by(2 * storage.size());
    starts.map(|start| &digits[start..][..2 * bits.div_ceil(8) as usize]).collect()
}

fn quoted(string: &str) -> String {
    let escape = |c: char| {
        if c.is_ascii_control() || "\"\\".contains(c) { format!("\\{:02X}", c as u8) } else { c.into() }
    };
    format!("\"{}\"", string.chars().map(escape).collect::<String>())
}
