//! What an MLIR value stands for, how ops read their operands, and how a value crosses control flow.

use std::sync::Arc;

use super::Lowerer;
use super::array::{Array, Contents, Slice, View};
use super::build::require;
use super::num::{Num, Parts};
use super::sparse::Sparse;
use crate::ir;
use crate::mlir::{Attribute, DYNAMIC, Element, ElementsData, Operation, Shaped, Type, ValueId};
use crate::scalar::{Scalar, ScalarType};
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

fn conform_element(element: Element, declared: &Shaped, role: &str) -> Result<()> {
    declared.element.storage()?;
    ensure!(
        element == declared.element,
        Invalid,
        "its {role} has {element} elements, but is declared with {}",
        declared.element
    );
    Ok(())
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

    /// Checks `value` against the type that the program declares for it, learns that type's extents, and
    /// gives it that type's encoding.
    pub fn conform(&mut self, value: Value<'g>, ty: &Type, role: &str) -> Result<Value<'g>> {
        let fits = match (&value, ty) {
            (Value::Number(parts), Type::Scalar(element)) => {
                parts.len() == element.parts() && parts[0].ty() == element.storage()?
            }
            (Value::Number(parts), Type::Size | Type::Opaque(_)) => parts[0].ty() == ScalarType::I64,
            (Value::Number(parts), Type::Witness) => parts[0].ty() == ScalarType::I1,
            (Value::Shape(extents), Type::TosaShape(rank)) => extents.len() == *rank,
            (Value::Array(list), Type::Shape) => list.rank() == 1 && list.element == Element::Index,
            (Value::Shape(_), Type::Shape) | (Value::WithShape(..), Type::ValueShape) => true,
            (Value::Array(array), Type::Tensor(shaped) | Type::Vector(shaped) | Type::MemRef(shaped))
                if array.view.is_some() == matches!(ty, Type::MemRef(_)) =>
            {
                conform_element(array.element, shaped, role)?;
                let shape = self.conform_shape(&array.shape, shaped, role)?;
                return self.recoded(array.reshaped(shape).into(), shaped);
            }
            (Value::Sparse(sparse), Type::Tensor(shaped)) => {
                conform_element(sparse.element(), shaped, role)?;
                let mut sparse = sparse.clone();
                sparse.shape = self.conform_shape(&sparse.shape, shaped, role)?;
                return self.recoded(sparse.into(), shaped);
            }
            _ => false,
        };
        ensure!(fits, Invalid, "its {role} cannot have the type {ty}");
        Ok(value)
    }

    /// `shape`, checked against the declared one, with the extents that that one knows.
    pub fn conform_shape(
        &mut self,
        shape: &[Num<'g>],
        declared: &Shaped,
        role: &str,
    ) -> Result<Vec<Num<'g>>> {
        let Some(extents) = &declared.shape else { return Ok(shape.into()) };
        let learned: Vec<Num> = shape
            .iter()
            .zip(extents)
            .map(|(&found, extent)| extent.map_or(found, |n| found.like(n)))
            .collect();
        let same = self.graph.all(shape.iter().zip(&learned).map(|(found, &extent)| found.eq(extent)));
        let extents_text =
            || crate::join(extents.iter().map(|extent| extent.map_or("?".into(), |n| n.to_string())), ", ");
        require!(
            self,
            same & self.graph.constant(extents.len() == shape.len()),
            "its {role} has shape {shape:?}, but is declared with [{}]",
            extents_text()
        );
        Ok(learned)
    }

    /// A value of type `ty` whose scalars and tensors are all new, for control flow or a call to set.
    /// Control flow gives `like`, one of the values that it will hold.
    pub fn fresh(&mut self, ty: &Type, like: Option<&Value<'g>>) -> Result<Value<'g>> {
        let graph = self.graph;
        let indices = |count: usize| (0..count).map(|_| graph.variable(ScalarType::I64)).collect::<Vec<_>>();
        Ok(match (ty, like) {
            (Type::Scalar(element), _) => Value::Number(
                (0..element.parts())
                    .map(|_| Ok(graph.variable(element.storage()?)))
                    .collect::<Result<_>>()?,
            ),
            (Type::Size, _) => graph.variable(ScalarType::I64).into(),
            (Type::Witness, _) => graph.variable(ScalarType::I1).into(),
            (Type::TosaShape(rank), _) => Value::Shape(indices(*rank)),
            (Type::Shape, Some(Value::Shape(extents))) => Value::Shape(indices(extents.len())),
            (Type::Shape, _) => {
                bail!(Unsupported, "the length of a !shape.shape argument is known only from an input")
            }
            (Type::Tensor(shaped) | Type::Vector(shaped) | Type::MemRef(shaped), _) => {
                let extent =
                    |extent: &Option<i64>| extent.map_or_else(|| graph.extent_variable(), |n| graph.index(n));
                let shape: Vec<Num> = shaped.extents()?.iter().map(extent).collect();
                if let Some(encoding) = &shaped.encoding {
                    return Ok(self.fresh_sparse(shaped.element, encoding, shape, like.is_some())?.into());
                }
                if !matches!(ty, Type::MemRef(_)) {
                    return Ok(self.unwritten(shaped.element, &shape)?.into());
                }
                let view =
                    View { capacity: indices(1)[0], offset: indices(1)[0], strides: indices(shape.len()) };
                let memory = self.unwritten(shaped.element, &[view.capacity])?;
                Array { shape, view: Some(view), ..self.as_memref(memory) }.into()
            }
            _ => bail!(Unsupported, "a value of type {ty} is not supported here"),
        })
    }

    /// The scalars and tensors that `value`, of type `ty`, consists of. Calls pass them in this order too.
    pub fn flatten(&mut self, value: &Value<'g>, ty: &Type, in_control_flow: bool) -> Result<Vec<ir::Value>> {
        let scalars =
            |numbers: &[Num]| numbers.iter().map(|number| ir::Value::Scalar(number.id)).collect::<Vec<_>>();
        let dynamic = |shape: &[Num<'g>]| -> Result<Vec<Num<'g>>> {
            Ok(shape
                .iter()
                .zip(ty.shaped()?.extents()?)
                .filter(|(_, known)| known.is_none())
                .map(|(&n, _)| n)
                .collect())
        };
        Ok(match self.conform(value.clone(), ty, "value")? {
            Value::Number(parts) => scalars(&parts),
            Value::Shape(extents) => scalars(&extents),
            Value::Array(array) => {
                let mut numbers = dynamic(&array.shape)?;
                if let Some(view) = &array.view {
                    numbers.extend([view.capacity, view.offset].iter().chain(&view.strides));
                }
                scalars(&numbers)
                    .into_iter()
                    .chain(array.planes.iter().map(|&plane| ir::Value::Tensor(plane)))
                    .collect()
            }
            Value::Sparse(sparse) => {
                [scalars(&dynamic(&sparse.shape)?), self.flatten_sparse(&sparse, in_control_flow)?].concat()
            }
            Value::WithShape(..) => bail!(Unsupported, "a value of type {ty} is not supported here"),
        })
    }

    /// A value that comes from outside the program, and the parts to set.
    pub fn fresh_parts(&mut self, ty: &Type) -> Result<(Value<'g>, Vec<ir::Value>)> {
        let value = self.fresh(ty, None)?;
        self.flatten(&value, ty, false).map(|parts| (value, parts))
    }

    /// Adds an argument to the function being built. A memref is passed as a tensor.
    pub fn argument(&mut self, ty: &Type) -> Result<Value<'g>> {
        let passed =
            if let Type::MemRef(shaped) = ty { Type::Tensor(Arc::clone(shaped)) } else { ty.clone() };
        let (value, parts) = self.fresh_parts(&passed)?;
        self.function.arguments.extend(parts);
        self.function.signature[0].push(passed);
        Ok(match (value, ty) {
            (Value::Array(array), Type::MemRef(_)) => self.as_memref(array).into(),
            (value, _) => value,
        })
    }

    /// Adds a result to the function being built, with a type that gives its rank or length.
    pub fn result(&mut self, mut value: Value<'g>, declared: &Type) -> Result<()> {
        if let Value::Array(array @ Array { view: Some(_), .. }) = &value {
            value = self.last_contents(array)?.into();
        }
        let ty = match (&value, declared.as_shaped()) {
            (Value::Shape(extents), _) => Type::TosaShape(extents.len()),
            (Value::Array(_), None) => Type::Tensor(Arc::new(crate::host::passed_as(declared)?)),
            (_, Some(shaped)) => {
                let shape = shaped.shape.clone().unwrap_or(vec![None; value.extents()?.len()]);
                Type::Tensor(Arc::new(Shaped { shape: Some(shape), ..shaped.clone() }))
            }
            _ => declared.clone(),
        };
        let parts = self.flatten(&value, &ty, false)?;
        self.function.body.yields.extend(parts);
        self.function.signature[1].push(ty);
        Ok(())
    }

    /// A memref's elements as a tensor, when nothing will write to it any more.
    fn last_contents(&mut self, memref: &Array<'g>) -> Result<Array<'g>> {
        let tensor = Array { view: None, contents: Contents::Unknown, ..memref.clone() };
        let at: Vec<Num> = (0..memref.rank()).map(|l| self.graph.of_loop(l)).collect();
        if memref.address(&at).poly() == tensor.address(&at).poly() {
            Ok(tensor)
        } else {
            self.snapshot(memref)
        }
    }

    /// The zero of `element`.
    pub fn zero(&self, element: Element) -> Result<Parts<'g>> {
        (0..element.parts()).map(|_| Ok(self.graph.constant(Scalar::zero(element.storage()?)))).collect()
    }
}
