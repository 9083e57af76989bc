//! Programs that are already bufferized: the `memref` and `bufferization` dialects.

use super::Lowerer;
use super::array::{Array, Contents, Slice, View, row_major};
use super::build::require;
use super::num::Num;
use super::tensor::{kept_axes, reassociation};
use super::value::{Results, Value, one};
use crate::mlir::ops::{Bufferization, MemRef, Tensor};
use crate::mlir::{Attribute, OpKind, Operation};
use crate::{Result, bail, ensure, error};

impl<'g> Lowerer<'g> {
    pub fn memref(&mut self, kind: MemRef, op: &'g Operation) -> Results<'g> {
        match kind {
            MemRef::Alloc | MemRef::Alloca => {
                let shape = self.result_shape(op, op.group(0))?;
                let memory = self.empty(self.result_element(op)?, &shape)?;
                one(self.as_memref(memory))
            }
            MemRef::Cast => self.tensor(Tensor::Cast, op),
            MemRef::Dim => self.tensor(Tensor::Dim, op),
            MemRef::Rank => self.tensor(Tensor::Rank, op),
            MemRef::Load => self.tensor(Tensor::Extract, op),
            MemRef::Store => self.memref_operand(op, 1).and_then(|_| self.insert_op(op)).map(|_| Vec::new()),
            MemRef::Dealloc => Ok(Vec::new()),
            MemRef::Copy => {
                let (source, (target, _)) = (self.array(op, 0)?, self.memref_operand(op, 1)?);
                self.overwrite(&target, &source).map(|()| Vec::new())
            }
            MemRef::GetGlobal => {
                let name = op.string("name")?;
                one(self
                    .globals
                    .get(name)
                    .cloned()
                    .ok_or_else(|| error!(Invalid, "there is no global @{name}"))?)
            }
            MemRef::Global => bail!(Invalid, "belongs outside functions"),
            MemRef::Subview => {
                let ((memref, view), slice) = (self.memref_operand(op, 0)?, self.slice(op, 1)?);
                self.require_slice(&memref.shape, &slice)?;
                let kept = kept_axes(&slice.sizes, self.result_type(op, 0)?)?;
                let strides = kept.iter().map(|&d| view.strides[d] * slice.steps[d]).collect();
                let view = View { offset: memref.address(&slice.offsets), strides, ..view };
                one(Array {
                    view: Some(view),
                    ..memref.reshaped(kept.iter().map(|&d| slice.sizes[d]).collect())
                })
            }
            MemRef::CollapseShape => self.reshape_view(Tensor::CollapseShape, op),
            MemRef::ExpandShape => self.reshape_view(Tensor::ExpandShape, op),
            MemRef::Reshape => self.reshape_view(Tensor::Reshape, op),
        }
    }

    fn memref_operand(&mut self, op: &Operation, place: usize) -> Result<(Array<'g>, View<'g>)> {
        let memref = self.array(op, place)?;
        let view = memref.view.clone().ok_or_else(|| error!(Invalid, "operand {place} must be a memref"))?;
        Ok((memref, view))
    }

    fn reshape_view(&mut self, kind: Tensor, op: &Operation) -> Results<'g> {
        let (memref, view) = self.memref_operand(op, 0)?;
        let shape = self.reshaped_extents(kind, op, &memref.shape)?;
        // Each run of the old axes must act as one axis, which then splits into a run of the new ones.
        let runs: Vec<_> = match kind {
            Tensor::CollapseShape => {
                reassociation(op, memref.rank())?.into_iter().zip((0..).map(|d| d..d + 1)).collect()
            }
            Tensor::ExpandShape => (0..).map(|d| d..d + 1).zip(reassociation(op, shape.len())?).collect(),
            _ => vec![(0..memref.rank(), 0..shape.len())],
        };
        let mut strides = vec![self.graph.index(1); shape.len()];
        for (old, new) in runs {
            let (extents, steps) = (&memref.shape[old.clone()], &view.strides[old]);
            let least = extents
                .iter()
                .zip(steps)
                .fold(self.graph.index(1), |outer, (extent, &step)| extent.eq(1).select(outer, step));
            let is_dense = |(d, unit): (usize, Num<'g>)| extents[d].le(1) | steps[d].eq(unit * least);
            let is_dense =
                self.graph.all(row_major(self.graph, extents).into_iter().enumerate().map(is_dense));
            require!(
                self,
                is_dense | memref.len().eq(0),
                "axes with extents {extents:?} and strides {steps:?} cannot be merged"
            );
            let units = row_major(self.graph, &shape[new.clone()]);
            strides.splice(new, units.into_iter().map(|unit| unit * least));
        }
        one(Array { view: Some(View { strides, ..view }), ..memref.reshaped(shape) })
    }

    /// Copies `source` into a memref.
    fn overwrite(&mut self, target: &Array<'g>, source: &Array<'g>) -> Result<()> {
        ensure!(
            source.element == target.element,
            Invalid,
            "the source and the target have different element types"
        );
        self.require_same_shape("the source", &source.shape, &target.shape)?;
        let whole = Slice::contiguous(vec![self.graph.index(0); target.rank()], &target.shape);
        self.insert_slice(target, &whole, source).map(drop)
    }

    /// A memref of its own with the elements of `array`.
    pub fn memref_copy(&mut self, array: &Array<'g>) -> Result<Array<'g>> {
        let memory = self.empty(array.element, &array.shape)?;
        let memref = self.as_memref(memory);
        self.overwrite(&memref, array).map(|()| memref)
    }

    /// Gives each global its memory. One that is not constant starts afresh at every call.
    pub fn allocate_globals(&mut self) -> Result<()> {
        for op in self.module.symbols.iter().filter(|op| op.kind == OpKind::MemRef(MemRef::Global)) {
            let memref = self.global(op).map_err(|error| error.at(op.span))?;
            self.globals.insert(op.symbol_name(), memref);
        }
        Ok(())
    }

    fn global(&mut self, op: &Operation) -> Result<Array<'g>> {
        if let Some(value @ Attribute::Elements(_)) = op.attribute("initial_value")
            && let Value::Array(contents) = self.constant_value(value)?
        {
            return if op.flag("constant") {
                Ok(self.view_of(contents))
            } else {
                self.memref_copy(&contents)
            };
        }
        let shaped = op.read("type", "a memref type", |ty| {
            if let Attribute::Type(ty) = ty { ty.as_shaped() } else { None }
        })?;
        let shape = self.filled_in(shaped.extents()?.iter().copied(), &[])?;
        self.empty(shaped.element, &shape).map(|memory| self.as_memref(memory))
    }

    /// A memref of a tensor's own memory, which the program promises not to write.
    fn view_of(&self, tensor: Array<'g>) -> Array<'g> {
        let view = View {
            capacity: tensor.len(),
            offset: self.graph.index(0),
            strides: row_major(self.graph, &tensor.shape),
        };
        Array { view: Some(view), contents: Contents::Unknown, ..tensor }
    }

    /// A memref of a new tensor's memory, which nothing else may use.
    pub fn as_memref(&mut self, tensor: Array<'g>) -> Array<'g> {
        tensor.planes.iter().for_each(|plane| self.function.tensors[plane.index()].mutable = true);
        self.view_of(tensor)
    }

    pub fn bufferization(&mut self, kind: Bufferization, op: &'g Operation) -> Results<'g> {
        match kind {
            Bufferization::AllocTensor => match op.group(1) {
                &[copied] => one(self.value(copied)?),
                _ => self.empty_result(op, op.group(0)),
            },
            Bufferization::DeallocTensor => Ok(Vec::new()),
            Bufferization::ToTensor => {
                let (memref, _) = self.memref_operand(op, 0)?;
                one(self.snapshot(&memref)?)
            }
            Bufferization::ToBuffer | Bufferization::Clone => {
                let array = self.array(op, 0)?;
                one(self.memref_copy(&array)?)
            }
            Bufferization::MaterializeInDestination => match self.operand(op, 1)? {
                Value::Array(target @ Array { view: Some(_), .. }) => {
                    let source = self.array(op, 0)?;
                    self.overwrite(&target, &source).map(|()| Vec::new())
                }
                destination => {
                    let source = self.operand(op, 0)?;
                    self.require_same_shape("the source", &source.extents()?, &destination.extents()?)?;
                    one(source)
                }
            },
        }
    }
}
