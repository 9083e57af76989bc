//! What an MLIR value stands for, and how ops read their operands.

use super::Lowerer;
use super::array::{Array, Slice};
use super::build::require;
use super::num::{Num, Parts};
use super::sparse::Sparse;
use crate::mlir::{Attribute, DYNAMIC, Element, ElementsData, Operation, Type, ValueId};
use crate::scalar::ScalarType;
use crate::{Result, bail, ensure, error};

#[derive(Clone)]
pub(super) enum Value<'g> {
    /// A number, a `!shape.size`, a witness, or the number of a file.
    Number(Parts<'g>),
    /// A dense tensor, a memref or a vector.
    Array(Array<'g>),
    /// A tensor with an encoding.
    Sparse(Sparse<'g>),
    /// A `!shape.shape` or `!tosa.shape`.
    Shape(Vec<Num<'g>>),
    /// A `!shape.value_shape`.
    WithShape(Box<Value<'g>>, Vec<Num<'g>>),
}

/// What most ops give.
pub(super) type Results<'g> = Result<Vec<Value<'g>>>;

pub(super) fn one<'g>(value: impl Into<Value<'g>>) -> Results<'g> {
    Ok(vec![value.into()])
}

impl<'g> From<Num<'g>> for Value<'g> {
    fn from(number: Num<'g>) -> Self {
        Self::Number(number.into())
    }
}

impl<'g> From<Parts<'g>> for Value<'g> {
    fn from(parts: Parts<'g>) -> Self {
        Self::Number(parts)
    }
}

impl<'g> From<Array<'g>> for Value<'g> {
    fn from(array: Array<'g>) -> Self {
        Self::Array(array)
    }
}

impl<'g> From<Sparse<'g>> for Value<'g> {
    fn from(sparse: Sparse<'g>) -> Self {
        Self::Sparse(sparse)
    }
}

impl<'g> Value<'g> {
    pub fn parts(&self) -> Result<Parts<'g>> {
        match self {
            Self::Number(parts) => Ok(parts.clone()),
            _ => bail!(Invalid, "expected a number"),
        }
    }

    /// The one real number of type `ty` that it is.
    pub fn real(&self, ty: ScalarType) -> Result<Num<'g>> {
        match self {
            Self::Number(parts) if parts.len() == 1 && parts[0].ty() == ty => Ok(parts[0]),
            _ => bail!(
                Invalid,
                "expected {}",
                if ty == ScalarType::I64 { "an index".into() } else { format!("an {ty}") }
            ),
        }
    }

    /// The extents of a tensor or memref.
    pub fn extents(&self) -> Result<Vec<Num<'g>>> {
        match self {
            Self::Array(array) => Ok(array.shape.clone()),
            Self::Sparse(Sparse { shape, .. }) | Self::WithShape(_, shape) => Ok(shape.clone()),
            _ => bail!(Invalid, "expected a tensor or memref"),
        }
    }
}

impl<'g> Lowerer<'g> {
    pub fn value(&self, id: ValueId) -> Result<Value<'g>> {
        let mut value = self
            .values
            .get(&id)
            .cloned()
            .ok_or_else(|| error!(Invalid, "an operand is defined outside this function"))?;
        let numbers: &mut [Num] = match &mut value {
            Value::Number(parts) => parts,
            Value::Array(Array { shape, .. }) | Value::Shape(shape) => shape,
            Value::Sparse(_) | Value::WithShape(..) => &mut [],
        };
        numbers.iter_mut().for_each(|number| *number = number.simplest());
        Ok(value)
    }

    pub fn values(&self, ids: &[ValueId]) -> Results<'g> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    pub fn operand(&self, op: &Operation, place: usize) -> Result<Value<'g>> {
        self.value(op.operand(place)?)
    }

    /// Operand `place`, which is a tensor or memref. An op with no sparse method gets all of a sparse one.
    pub fn array(&mut self, op: &Operation, place: usize) -> Result<Array<'g>> {
        match self.operand(op, place)? {
            Value::Array(array) => Ok(array),
            Value::Sparse(sparse) => self.densified(&sparse),
            _ => bail!(
                Invalid,
                "operand {place} must be a tensor or memref, not {}",
                self.module.type_of(op.operands[place])
            ),
        }
    }

    /// Operand `place`, which is a tensor of rank `RANK`, and its shape.
    pub fn ranked<const RANK: usize>(
        &mut self,
        op: &Operation,
        place: usize,
    ) -> Result<(Array<'g>, [Num<'g>; RANK])> {
        let array = self.array(op, place)?;
        let shape = array.shape[..].try_into();
        let shape = shape
            .map_err(|_| error!(Invalid, "operand {place} must have rank {RANK}, not {}", array.rank()))?;
        Ok((array, shape))
    }

    /// Operand `place`, which is an element of `array`.
    pub fn element_of(&self, op: &Operation, place: usize, element: Element) -> Result<Parts<'g>> {
        let found = self.module.type_of(op.operand(place)?);
        ensure!(*found == Type::Scalar(element), Invalid, "operand {place} must be {element}, not {found}");
        self.operand(op, place)?.parts()
    }

    pub fn index(&self, op: &Operation, place: usize) -> Result<Num<'g>> {
        self.operand(op, place)?.real(ScalarType::I64)
    }

    pub fn indices(&self, ids: &[ValueId]) -> Result<Vec<Num<'g>>> {
        ids.iter().map(|&id| self.value(id)?.real(ScalarType::I64)).collect()
    }

    /// The list `name`, with its dynamic entries taken from `operands`.
    pub fn mixed(&self, op: &Operation, name: &str, operands: &[ValueId]) -> Result<Vec<Num<'g>>> {
        self.filled_in(
            op.integers(name)?.into_iter().map(|entry| (entry != DYNAMIC).then_some(entry)),
            operands,
        )
    }

    /// `entries`, with one of `operands` for each that is missing.
    pub fn filled_in(
        &self,
        entries: impl Iterator<Item = Option<i64>>,
        operands: &[ValueId],
    ) -> Result<Vec<Num<'g>>> {
        let mut operands = self.indices(operands)?.into_iter();
        let list: Option<_> = entries
            .map(|entry| entry.map(|entry| self.graph.index(entry)).or_else(|| operands.next()))
            .collect();
        list.filter(|_| operands.next().is_none())
            .ok_or_else(|| error!(Invalid, "needs one operand for each dynamic size"))
    }

    /// The offsets, sizes and strides of a slicing op, whose operands start at group `first`.
    pub fn slice(&self, op: &Operation, first: usize) -> Result<Slice<'g>> {
        Ok(Slice {
            offsets: self.mixed(op, "static_offsets", op.group(first))?,
            sizes: self.mixed(op, "static_sizes", op.group(first + 1))?,
            steps: self.mixed(op, "static_strides", op.group(first + 2))?,
        })
    }

    pub fn result_type(&self, op: &Operation, place: usize) -> Result<&'g Type> {
        let result = op.results.get(place).ok_or_else(|| error!(Invalid, "a result is missing"))?;
        Ok(self.module.type_of(*result))
    }

    pub fn result_element(&self, op: &Operation) -> Result<Element> {
        self.result_type(op, 0)?.element()
    }

    /// The result's shape, with `dynamic` for its `?` extents.
    pub fn result_shape(&mut self, op: &Operation, dynamic: &[ValueId]) -> Result<Vec<Num<'g>>> {
        let shape = self.filled_in(self.result_type(op, 0)?.shaped()?.extents()?.iter().copied(), dynamic)?;
        self.require_extents(&shape).map(|()| shape)
    }

    /// An op whose result is its attribute `name`.
    pub fn constant_op(&mut self, op: &Operation, name: &str) -> Results<'g> {
        let value = op.read(name, "a constant", Some)?;
        // Constants belong to no nest, even when they are written in a body.
        let (nest, predicate) = (std::mem::take(&mut self.nest), self.predicate.take());
        let value = self.constant_value(value);
        (self.nest, self.predicate) = (nest, predicate);
        one(value?)
    }

    pub fn constant_value(&mut self, attribute: &Attribute) -> Result<Value<'g>> {
        let elements = match attribute {
            Attribute::Number(value, _) => return Ok(self.graph.constant(*value).into()),
            Attribute::Elements(elements) => elements,
            _ => bail!(Invalid, "a constant must be a number or a tensor"),
        };
        let shaped = elements.ty.shaped()?;
        let (element, ty) = (shaped.element, shaped.element.storage()?);
        let shape = self.graph.indices(&shaped.static_shape().unwrap_or_default());
        let graph = self.graph;
        Ok(Value::Array(match &elements.data {
            ElementsData::Splat(blob) => self.generate(element, &shape, |_| {
                blob.scalars(ty).map(|part| graph.constant(part)).collect::<Parts>()
            })?,
            ElementsData::Dense(blob) => self.constant(element, &shape, blob)?,
            ElementsData::Resource(name) => {
                let blob = self.module.resource(name)?;
                let needed = graph.product(&shape) * (ty.size() * element.parts()) as i64;
                require!(
                    self,
                    needed.eq(blob.len() as i64),
                    "`{name}` has {} bytes, but its type needs {needed}",
                    blob.len()
                );
                self.constant(element, &shape, blob)?
            }
            ElementsData::Sparse { coordinates, values } => {
                return self.listed_constant(shaped, &shape, coordinates, values);
            }
        }))
    }
}
