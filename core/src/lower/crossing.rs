//! How a value crosses a boundary: into and out of the function, its regions, and its declared types.

use std::sync::Arc;

use super::Lowerer;
use super::array::{Array, Contents, View};
use super::build::require;
use super::num::{Num, Parts};
use super::value::Value;
use crate::ir;
use crate::mlir::{Element, Shaped, Type};
use crate::scalar::{Scalar, ScalarType};
use crate::{Result, bail, ensure};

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
