//! Attributes, with numbers and the contents of tensors.

use std::sync::Arc;

use super::{ANGLES, BRACES, BRACKETS, Parser};
use crate::mlir::{Attribute, Blob, Element, Elements, ElementsData, Shaped, Signedness, Type};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, Span, bail, ensure, error};

/// The contents of `dense<...>`, before the type that follows them is known.
enum Literal<'a> {
    Hex(Blob),
    /// The numbers, and the shape of the brackets around them.
    Numbers(Vec<&'a str>, Vec<i64>),
}

impl Element {
    /// A number's text as a value of this type.
    #[doc(hidden)]
    pub fn parse(self, text: &str) -> Result<Scalar> {
        let ty = self.storage()?;
        let (negative, digits) =
            text.strip_prefix('-').map_or((false, text), |digits| (true, digits.trim_start()));
        let magnitude = match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok(),
            None if ty.is_float() => {
                let value: f64 = digits.parse().map_err(|_| error!(Invalid, "`{text}` is not a number"))?;
                return Ok(Scalar::from_f64(ty, if negative { -value } else { value }));
            }
            None if self == Element::BOOL && matches!(text, "true" | "false") => {
                Some((text == "true").into())
            }
            None => digits.parse().ok(),
        };
        let (bits, sign) = match self {
            Element::Integer(bits, sign) => (bits, sign),
            _ => (ty.bits(), Signedness::Signless),
        };
        let greatest = match (negative, sign) {
            (true, Signedness::Unsigned) => 0,
            (true, _) => 1 << (bits - 1),
            (false, Signedness::Signed) => (1 << (bits - 1)) - 1,
            (false, _) => u64::MAX >> (64 - bits),
        };
        match magnitude.filter(|&magnitude| magnitude <= greatest) {
            Some(magnitude) => {
                Ok(extend(if negative { magnitude.wrapping_neg() } else { magnitude }, self, ty))
            }
            None => bail!(Invalid, "`{text}` is not a value of {self}"),
        }
    }
}

/// An integer that is narrower than its storage, as `i4` is, fills the rest with its sign.
fn extend(bits: u64, element: Element, ty: ScalarType) -> Scalar {
    match element {
        Element::Integer(width, _) if !element.is_unsigned() => {
            Scalar::from_i64(ty, ((bits << (64 - width)) as i64) >> (64 - width))
        }
        _ => Scalar::from_bits(ty, bits),
    }
}

/// The bytes of `count` elements as MLIR packs them, or of one for a splat, in tensel's storage.
fn unpack(blob: Blob, element: Element, count: usize) -> Result<ElementsData> {
    let ty = element.storage()?;
    let (bits, found) = (element.bits()?, blob.len());
    if bits == 1 && found != count && found == count.div_ceil(8) {
        let bit =
            |index: usize| Scalar::from_bits(ty, blob.get(ScalarType::I8, index / 8).bits() >> (index % 8));
        return Ok(ElementsData::Dense(Blob::of((0..count).map(bit))));
    }
    let size = bits.div_ceil(8) as usize * element.parts();
    let needed = count.saturating_mul(size);
    ensure!(
        found == size || found == needed,
        Invalid,
        "the constant has {found} bytes, but its type needs {needed}"
    );
    let widen = |index: usize| {
        let mut bytes = [0; 8];
        blob.read(index * size, &mut bytes[..size]);
        extend(u64::from_le_bytes(bytes), element, ty)
    };
    let blob = if bits == 8 * ty.size() as u32 { blob } else { Blob::of((0..found / size).map(widen)) };
    Ok(if found == size { ElementsData::Splat(blob) } else { ElementsData::Dense(blob) })
}

impl Literal<'_> {
    fn into_data(self, element: Element, shape: &[i64]) -> Result<ElementsData> {
        let count = shape.iter().fold(1_usize, |count, &extent| count.saturating_mul(extent as usize));
        let (numbers, written) = match self {
            Self::Hex(blob) => return unpack(blob, element, count),
            Self::Numbers(numbers, written) => (numbers, written),
        };
        let is_splat = written.is_empty() && numbers.len() == element.parts();
        let fits = numbers.len() == count.saturating_mul(element.parts()) && (written == shape || count == 0);
        ensure!(
            is_splat || fits,
            Invalid,
            "the constant is written with shape {written:?}, but its type has {shape:?}"
        );
        let values = numbers.iter().map(|text| element.parse(text)).collect::<Result<Vec<_>>>()?;
        Ok(if is_splat {
            ElementsData::Splat(Blob::of(values))
        } else {
            ElementsData::Dense(Blob::of(values))
        })
    }

    /// Every element's bytes, a splat's repeated.
    fn into_blob(self, element: Element, shape: &[i64]) -> Result<Blob> {
        let ty = element.storage()?;
        Ok(match self.into_data(element, shape)? {
            ElementsData::Splat(one) => {
                Blob::of((0..shape.iter().product()).flat_map(|_: i64| one.scalars(ty)))
            }
            ElementsData::Dense(all) => all,
            _ => unreachable!("a literal is a splat or dense"),
        })
    }
}

impl<'a> Parser<'a> {
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        let start = self.start();
        self.nested(|parser| parser.any_attribute(start)).map_err(|error| error.at(self.span_from(start)))
    }

    fn any_attribute(&mut self, start: usize) -> Result<Attribute> {
        match self.rest().bytes().next() {
            Some(b'"') => return self.string().map(Attribute::String),
            Some(b'@') => return self.symbol().map(Attribute::String),
            Some(b'[') => return self.list(BRACKETS, Self::attribute).map(Attribute::Array),
            Some(b'{') => return self.dictionary().map(Attribute::Dictionary),
            Some(b'#') => return self.named_attribute(start),
            Some(b'(' | b'!') => return self.ty().map(Attribute::Type),
            Some(b'-' | b'0'..=b'9') => return self.typed_number(),
            _ => {}
        }
        match self.word("an attribute")? {
            "unit" => Ok(Attribute::Unit),
            word @ ("true" | "false") => Ok(Attribute::Number((word == "true").into(), Element::BOOL)),
            "array" => self.array(),
            "dense" | "sparse" | "dense_resource" => {
                self.position = start;
                self.elements_of_type(None)
            }
            "affine_map" => {
                self.expect("<")?;
                let map = self.affine_map()?;
                self.expect(">").map(|()| Attribute::AffineMap(Arc::new(map)))
            }
            "affine_set" | "strided" | "loc" | "distinct" => {
                while self.eat("<") || self.eat("(") || self.eat("[") {
                    self.skip_to_close()?;
                }
                Ok(self.opaque(start))
            }
            word if self.sees("<") || Element::named(word).is_some() => {
                self.position = start;
                self.ty().map(Attribute::Type)
            }
            word => Ok(Attribute::String(word.into())),
        }
    }

    fn opaque(&self, start: usize) -> Attribute {
        Attribute::Opaque(self.source.slice(self.span_from(start)).into())
    }

    /// `@name`. Nested modules are flattened, so only the last part of `@a::@b` is kept.
    pub(super) fn symbol(&mut self) -> Result<String> {
        loop {
            self.expect("@")?;
            let name = self.key()?;
            if !self.eat("::") {
                return Ok(name);
            }
        }
    }

    pub(super) fn dictionary(&mut self) -> Result<Vec<(String, Attribute)>> {
        self.list(BRACES, Self::field)
    }

    fn field(&mut self) -> Result<(String, Attribute)> {
        Ok((self.key()?, if self.eat("=") { self.attribute()? } else { Attribute::Unit }))
    }

    fn named_attribute(&mut self, start: usize) -> Result<Attribute> {
        let name = self.name("#")?;
        if name == "sparse_tensor.encoding" {
            return Ok(Attribute::Encoding(Arc::new(self.encoding()?)));
        }
        if name.starts_with("tosa.") && name.ends_with("_quant") {
            return self.list(ANGLES, Self::field).map(Attribute::Dictionary);
        }
        if let Some(attribute) = self.attribute_aliases.get(name) {
            return Ok(attribute.clone());
        }
        if !self.eat("<") {
            ensure!(name.contains('.'), Invalid, "there is no attribute alias `#{name}`");
            return Ok(self.opaque(start));
        }
        let inside = self.position;
        self.skip_to_close()?;
        // An enum is `#dialect.name<case>` or `#dialect<name case>`.
        let inside = self.text[inside..self.position - 1].trim();
        Ok(match inside.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_ ".contains(&byte)) {
            true => Attribute::String(inside.rsplit(' ').next().unwrap_or_default().into()),
            false => self.opaque(start),
        })
    }

    fn number_text(&mut self) -> Result<&'a str> {
        let start = self.start();
        self.eat("-");
        self.rest();
        let digits = self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if digits.is_empty() {
            return Err(self.expected("a number"));
        }
        if digits.ends_with(['e', 'E']) && !digits.starts_with("0x") {
            self.take_while(|byte| matches!(byte, b'+' | b'-'));
            self.take_while(|byte| byte.is_ascii_digit());
        }
        Ok(&self.text[start..self.position])
    }

    fn typed_number(&mut self) -> Result<Attribute> {
        let text = self.number_text()?;
        let element = match self.eat(":") {
            true => self.ty()?.element()?,
            false if text.contains('.') => Element::Float(ScalarType::F64),
            false => Element::int(64),
        };
        Ok(Attribute::Number(element.parse(text)?, element))
    }

    /// `<i64: 1, 2>`
    fn array(&mut self) -> Result<Attribute> {
        self.expect("<")?;
        let element = self.ty()?.element()?;
        let item = |parser: &mut Self| Ok(Attribute::Number(element.parse(parser.number_text()?)?, element));
        let items = if self.eat(":") { self.separated(item)? } else { Vec::new() };
        self.expect(">").map(|()| Attribute::Array(items))
    }

    /// A tensor's contents, followed by its type unless that is `known`.
    pub(super) fn elements_of_type(&mut self, known: Option<Type>) -> Result<Attribute> {
        let kind = self.word("a constant")?;
        if kind == "dense_resource" {
            let [name] = &self.list(ANGLES, Self::key)?[..] else {
                bail!(Invalid, "expected one resource name")
            };
            let (ty, _) = self.elements_type(known)?;
            return Ok(Attribute::Elements(Arc::new(Elements {
                ty,
                data: ElementsData::Resource(name.clone()),
            })));
        }
        let mut literals = self.list(ANGLES, Self::literal)?.into_iter();
        let mut literal = || literals.next().unwrap_or(Literal::Numbers(Vec::new(), vec![0]));
        let (ty, shape) = self.elements_type(known)?;
        let element = ty.element()?;
        let data = match kind {
            "dense" => literal().into_data(element, &shape)?,
            _ => sparse_data(literal(), literal(), element, &shape)?,
        };
        Ok(Attribute::Elements(Arc::new(Elements { ty, data })))
    }

    fn elements_type(&mut self, known: Option<Type>) -> Result<(Type, Vec<i64>)> {
        let ty = known.map_or_else(|| self.expect(":").and_then(|()| self.ty()), Ok)?;
        let shape = ty.as_shaped().and_then(Shaped::static_shape);
        Ok((ty, shape.ok_or_else(|| error!(Invalid, "a constant's type must have a static shape"))?))
    }

    /// `"0x..."`, less its first `skipped` bytes.
    pub(super) fn hex(&mut self, skipped: u32) -> Result<Blob> {
        let span = self.raw_string()?;
        let digits = self.source.slice(span).strip_prefix("0x");
        let is_hex = |digits: &str| {
            digits.len().is_multiple_of(2)
                && digits.len() >= 2 * skipped as usize
                && const_hex::check_raw(digits)
        };
        if !digits.is_some_and(is_hex) {
            return Err(error!(Invalid, "expected `0x` and pairs of hexadecimal digits")
                .at(Span { end: span.start, ..span }));
        }
        Ok(Blob::Hex(Arc::clone(self.source), Span { start: span.start + 2 + 2 * skipped, ..span }))
    }

    fn literal(&mut self) -> Result<Literal<'a>> {
        if self.sees("\"") {
            return self.hex(0).map(Literal::Hex);
        }
        let mut numbers = Vec::new();
        let shape = self.nested_numbers(&mut numbers)?;
        Ok(Literal::Numbers(numbers, shape))
    }

    /// Adds the numbers of one element or one bracketed list, and gives its shape.
    fn nested_numbers(&mut self, numbers: &mut Vec<&'a str>) -> Result<Vec<i64>> {
        if self.sees("(") {
            numbers.extend(self.list(super::PARENS, Self::number_text)?);
            return Ok(Vec::new());
        }
        if !self.sees("[") {
            numbers.push(self.number_text()?);
            return Ok(Vec::new());
        }
        let mut item_shape = None;
        let items = self.list(BRACKETS, |parser| {
            let shape = parser.nested_numbers(numbers)?;
            ensure!(
                *item_shape.get_or_insert_with(|| shape.clone()) == shape,
                Invalid,
                "the constant's rows differ in length"
            );
            Ok(())
        })?;
        Ok([items.len() as i64].into_iter().chain(item_shape.unwrap_or_default()).collect())
    }
}

fn sparse_data(
    coordinates: Literal,
    values: Literal,
    element: Element,
    shape: &[i64],
) -> Result<ElementsData> {
    let rank = shape.len() as i64;
    let written = match &coordinates {
        Literal::Numbers(_, written) if written.is_empty() => vec![1, rank],
        Literal::Numbers(_, written) => written.clone(),
        Literal::Hex(blob) => vec![blob.len() as i64 / 8 / rank.max(1), rank],
    };
    let coordinates = coordinates.into_blob(Element::int(64), &written)?;
    let coordinates: Vec<i64> = coordinates.scalars(ScalarType::I64).map(Scalar::as_i64).collect();
    ensure!(coordinates.len() as i64 == written[0] * rank, Invalid, "each entry needs {rank} coordinates");
    let inside = coordinates.iter().zip(shape.iter().cycle()).all(|(at, &extent)| (0..extent).contains(at));
    ensure!(inside, Invalid, "a coordinate lies outside the shape {shape:?}");
    Ok(ElementsData::Sparse { coordinates, values: values.into_blob(element, &written[..1])? })
}
