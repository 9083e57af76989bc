//! The `tensor` dialect, and the shape rules that `memref` shares with it.

use super::Lowerer;
use super::array::{Array, Slice};
use super::build::require;
use super::num::{Num, Parts};
use super::value::{Results, Value, one};
use crate::mlir::ops::Tensor;
use crate::mlir::{Attribute, Element, Operation, Region, Shaped, Type, ValueId};
use crate::scalar::Cast;
use crate::{Result, bail, ensure, error};

/// Item `place` of a short list, or 0 if it has none.
pub(super) fn pick<'g>(list: &[Num<'g>], place: Num<'g>) -> Num<'g> {
    list.iter().zip(0_i64..).fold(place.like(0), |other, (&item, own)| place.eq(own).select(item, other))
}

/// The attribute `name` as an axis of a tensor of this rank.
pub(super) fn axis(op: &Operation, name: &str, rank: usize) -> Result<usize> {
    let axis = op.integer(name)?;
    ensure!(
        (0..rank as i64).contains(&axis),
        Invalid,
        "`{name}` is {axis}, which is out of range for rank {rank}"
    );
    Ok(axis as usize)
}

/// The attribute `name` as a list of distinct axes.
pub(super) fn axes(op: &Operation, name: &str, rank: usize) -> Result<Vec<usize>> {
    let list = op.integers(name)?;
    let is_valid =
        |(place, axis): (usize, &i64)| (0..rank as i64).contains(axis) && !list[..place].contains(axis);
    ensure!(
        list.iter().enumerate().all(is_valid),
        Invalid,
        "`{name}` is {list:?}, but must hold distinct axes below {rank}"
    );
    Ok(list.into_iter().map(|axis| axis as usize).collect())
}

/// The attribute `name` as an order of all axes.
pub(super) fn permutation(op: &Operation, name: &str, rank: usize) -> Result<Vec<usize>> {
    let order = axes(op, name, rank)?;
    ensure!(order.len() == rank, Invalid, "`{name}` must list all {rank} axes");
    Ok(order)
}

/// For each axis of the narrow side of a collapse or an expansion, its range of axes on the wide side.
pub(super) fn reassociation(op: &Operation, wide_rank: usize) -> Result<Vec<std::ops::Range<usize>>> {
    let groups =
        op.read("reassociation", "lists of axes", |groups| groups.as_array_of(Attribute::as_integers))?;
    let is_valid = groups.is_empty()
        || (groups.iter().all(|group| !group.is_empty())
            && groups.concat().into_iter().eq(0..wide_rank as i64));
    ensure!(is_valid, Invalid, "the reassociation must list axes 0 to {wide_rank} in order");
    Ok(groups.iter().map(|group| group[0] as usize..group[0] as usize + group.len()).collect())
}

/// Which of a slice's `sizes` remain in a type that may leave out sizes of 1.
pub(super) fn kept_axes(sizes: &[Num], ty: &Type) -> Result<Vec<usize>> {
    let extents = ty.shaped()?.extents()?;
    // From the back, so that of several sizes of 1 the first ones go.
    let (mut kept, mut wanted) = (Vec::new(), extents.iter().rev().peekable());
    for (d, size) in sizes.iter().enumerate().rev() {
        let must_keep = d < wanted.len() || size.known() != Some(1);
        let is_wanted = wanted.peek().is_some_and(|extent| {
            extent.is_none_or(|extent| extent == 1) && wanted_fits(sizes, d, extents.len() - kept.len())
        });
        if must_keep || is_wanted {
            kept.push(d);
            wanted.next();
        }
    }
    ensure!(kept.len() == extents.len(), Invalid, "a slice of size {sizes:?} cannot have the type {ty}");
    kept.reverse();
    Ok(kept)
}

/// Whether keeping size `d` still leaves room, among `left` axes, for the earlier sizes that are not 1.
fn wanted_fits(sizes: &[Num], d: usize, left: usize) -> bool {
    sizes[..d].iter().filter(|size| size.known() != Some(1)).count() < left
}

/// The loops of a gather or a scatter.
struct Picks<'g> {
    /// The shape of all the slices, and an element of them.
    shape: Vec<Num<'g>>,
    at: Vec<Num<'g>>,
    /// Where that element is in the whole tensor.
    picked: Vec<Num<'g>>,
}

impl<'g> Lowerer<'g> {
    pub fn tensor(&mut self, kind: Tensor, op: &'g Operation) -> Results<'g> {
        match kind {
            Tensor::Dim => one(self.dim(&self.operand(op, 0)?.extents()?, self.index(op, 1)?)?),
            Tensor::Rank => one(self.graph.index(self.operand(op, 0)?.extents()?.len() as i64)),
            Tensor::Cast => one(self.operand(op, 0)?),
            Tensor::Concat => one(self.concatenate_any(op, "dim")?),
            Tensor::Insert => {
                let Value::Sparse(sparse) = self.operand(op, 1)? else { return one(self.insert_op(op)?) };
                let (value, at) =
                    (self.element_of(op, 0, sparse.element())?, self.indices(&op.operands[2..])?);
                one(self.insert_entry(sparse, &at, &value)?)
            }
            Tensor::Extract => {
                if let Value::Sparse(sparse) = self.operand(op, 0)? {
                    return one(self.extract_entry(&sparse, &self.indices(&op.operands[1..])?)?);
                }
                let array = self.array(op, 0)?;
                one(self.extract(&array, &self.indices(&op.operands[1..])?)?)
            }
            Tensor::Empty => self.empty_result(op, &op.operands),
            _ => {
                if let Ok(Value::Sparse(sparse)) = self.operand(op, 0)
                    && let Some(result) = self.sparse_tensor_op(kind, op, &sparse)?
                {
                    return one(result);
                }
                one(self.dense_tensor(kind, op)?)
            }
        }
    }

    /// A tensor of the result's type with nothing in it.
    pub fn empty_result(&mut self, op: &Operation, dynamic: &[ValueId]) -> Results<'g> {
        let shape = self.result_shape(op, dynamic)?;
        let Shaped { element, encoding, .. } = self.result_type(op, 0)?.shaped()?;
        match encoding {
            Some(encoding) => one(self.empty_sparse(*element, encoding, &shape)?),
            None => one(self.empty(*element, &shape)?),
        }
    }

    fn dense_tensor(&mut self, kind: Tensor, op: &'g Operation) -> Result<Array<'g>> {
        match kind {
            Tensor::Bitcast => {
                let (array, element) = (self.array(op, 0)?, self.result_element(op)?);
                ensure!(
                    array.element.bits()? == element.bits()?,
                    Invalid,
                    "cannot convert {} to {element}",
                    array.element
                );
                let ty = element.storage()?;
                self.generate(element, &array.shape, |at| array.at(at).cast(Cast::Bits, ty))
            }
            Tensor::CollapseShape | Tensor::ExpandShape | Tensor::Reshape => {
                let array = self.array(op, 0)?;
                Ok(array.reshaped(self.reshaped_extents(kind, op, &array.shape)?))
            }

            Tensor::ExtractSlice => {
                let (array, slice) = (self.array(op, 0)?, self.slice(op, 1)?);
                let kept = kept_axes(&slice.sizes, self.result_type(op, 0)?)?;
                Ok(self
                    .extract_slice(&array, &slice)?
                    .reshaped(kept.iter().map(|&d| slice.sizes[d]).collect()))
            }
            Tensor::InsertSlice => {
                let (part, whole, slice) = (self.array(op, 0)?, self.array(op, 1)?, self.slice(op, 2)?);
                ensure!(
                    part.element == whole.element,
                    Invalid,
                    "the slice and the tensor have different element types"
                );
                let kept = kept_axes(&slice.sizes, self.module.type_of(op.operands[0]))?;
                self.require_same_shape(
                    "the slice",
                    &part.shape,
                    &kept.iter().map(|&d| slice.sizes[d]).collect::<Vec<_>>(),
                )?;
                self.require_slice(&whole.shape, &slice)?;
                self.insert_slice(&whole, &slice, &part.reshaped(slice.sizes.clone()))
            }

            Tensor::Gather => {
                let source = self.array(op, 0)?;
                let Picks { shape, at, picked } =
                    self.picks(op, &source, 1, "gather_dims", self.result_type(op, 0)?)?;
                self.store(source.element, &shape, &at, source.load_checked(&picked))
            }
            Tensor::Scatter => {
                let (slices, target) = (self.array(op, 0)?, self.array(op, 1)?);
                ensure!(
                    slices.element == target.element,
                    Invalid,
                    "the slices and the tensor have different element types"
                );
                let Picks { shape, at, picked } =
                    self.picks(op, &target, 2, "scatter_dims", self.module.type_of(op.operands[0]))?;
                self.require_same_shape("the source", &slices.shape, &shape)?;
                self.update(&target, &picked, slices.get(&at))
            }
            Tensor::FromElements => {
                let (element, shape) = (self.result_element(op)?, self.result_shape(op, &[])?);
                let count = op.operands.len();
                require!(
                    self,
                    self.graph.product(&shape).eq(count as i64),
                    "{count} elements do not fill the shape {shape:?}"
                );
                let elements = (0..count)
                    .map(|place| self.element_of(op, place, element))
                    .collect::<Result<Vec<_>>>()?;
                self.of_elements(element, &shape, &elements)
            }
            Tensor::Splat => {
                let element = self.result_element(op)?;
                let value = self.element_of(op, 0, element)?;
                let shape = self.result_shape(op, &op.operands[1..])?;
                self.generate(element, &shape, |_| value)
            }
            Tensor::Generate => {
                let (element, shape) = (self.result_element(op)?, self.result_shape(op, &op.operands)?);
                let at = self.outer(&shape);
                let value = self.element_at(op.region(0)?, &at, element, self.graph.constant(true))?;
                self.store(element, &shape, &at, value)
            }
            Tensor::Pad => {
                let array = self.array(op, 0)?;
                let (low, high) =
                    (self.mixed(op, "static_low", op.group(1))?, self.mixed(op, "static_high", op.group(2))?);
                let region = op.region(0)?;
                self.pad(&array, &low, &high, |this, at, outside| {
                    this.element_at(region, at, array.element, outside)
                })
            }
            _ => bail!(Invalid, "belongs in scf.forall.in_parallel"),
        }
    }

    /// Adds the loops over the slices of `whole` that operand `indices` picks, which have the type `slices`.
    fn picks(
        &mut self,
        op: &Operation,
        whole: &Array<'g>,
        indices: usize,
        dims: &str,
        slices: &Type,
    ) -> Result<Picks<'g>> {
        let (indices, dims) = (self.array(op, indices)?, axes(op, dims, whole.rank())?);
        let Some((count, batch)) = indices.shape.split_last().filter(|_| indices.element.is_integer()) else {
            bail!(Invalid, "its indices must be lists of integers")
        };
        require!(
            self,
            count.eq(dims.len() as i64),
            "each list of indices must have {} of them, not {count}",
            dims.len()
        );
        let keeps_ones = slices.shaped()?.extents()?.len() == batch.len() + whole.rank();
        let kept: Vec<usize> = (0..whole.rank()).filter(|d| keeps_ones || !dims.contains(d)).collect();
        let shape: Vec<Num> = batch
            .iter()
            .copied()
            .chain(kept.iter().map(|d| if dims.contains(d) { count.like(1) } else { whole.shape[*d] }))
            .collect();
        let (at, mut picked) = (self.outer(&shape), whole.shape.clone());
        kept.iter().zip(&at[batch.len()..]).for_each(|(&d, &index)| picked[d] = index);
        dims.iter()
            .zip(0_i64..)
            .for_each(|(&d, k)| picked[d] = indices.at(&[&at[..batch.len()], &[count.like(k)]].concat()));
        self.assert_contains(whole, &picked).map(|()| Picks { shape, at, picked })
    }

    /// `tensor.insert` and `memref.store`.
    pub fn insert_op(&mut self, op: &Operation) -> Result<Array<'g>> {
        let array = self.array(op, 1)?;
        let (value, at) = (self.element_of(op, 0, array.element)?, self.indices(&op.operands[2..])?);
        self.assert_contains(&array, &at)?;
        self.insert(&array, &at, &value)
    }

    pub fn concatenate_operands(&mut self, op: &Operation, axis_name: &str) -> Result<Array<'g>> {
        let axis = axis(op, axis_name, self.array(op, 0)?.rank())?;
        let parts = (0..op.operands.len()).map(|place| self.array(op, place)).collect::<Result<Vec<_>>>()?;
        self.concatenate(&parts, axis)
    }

    /// Extent `axis` of `shape`.
    pub fn dim(&mut self, shape: &[Num<'g>], axis: Num<'g>) -> Result<Num<'g>> {
        self.assert(axis.below(axis.like(shape.len() as i64)), || {
            format!("there is no axis {axis} in the shape {shape:?}")
        });
        Ok(pick(shape, axis))
    }

    /// The result's shape of a collapse, an expansion or a reshape, of a tensor or a memref.
    pub fn reshaped_extents(
        &mut self,
        kind: Tensor,
        op: &Operation,
        from: &[Num<'g>],
    ) -> Result<Vec<Num<'g>>> {
        let graph = self.graph;
        let shape: Vec<Num> = match kind {
            Tensor::CollapseShape => {
                reassociation(op, from.len())?.into_iter().map(|group| graph.product(&from[group])).collect()
            }
            Tensor::ExpandShape => self.expanded_extents(op, from)?,
            _ => {
                let extents = self.array(op, 1)?;
                self.read_list(&extents)?
            }
        };
        self.require_extents(&shape)?;
        require!(
            self,
            graph.product(&shape).eq(graph.product(from)),
            "the shape {from:?} and the new shape {shape:?} have different element counts"
        );
        Ok(shape)
    }

    fn expanded_extents(&mut self, op: &Operation, from: &[Num<'g>]) -> Result<Vec<Num<'g>>> {
        let declared = self.result_type(op, 0)?.shaped()?.extents()?;
        let mut shape = match op.has("static_output_shape") {
            true => self.mixed(op, "static_output_shape", &op.operands[1..])?,
            false => declared.iter().map(|extent| self.graph.index(extent.unwrap_or(1))).collect(),
        };
        let groups = reassociation(op, shape.len())?;
        ensure!(
            groups.len() == from.len() && shape.len() == declared.len(),
            Invalid,
            "the reassociation does not fit the ranks"
        );
        for (group, &extent) in groups.into_iter().zip(from) {
            let dynamic: Vec<usize> = group.clone().filter(|&d| declared[d].is_none()).collect();
            if let [only] = dynamic[..] {
                // An extent that follows from the source's lets later ops see that the two are related.
                let others = self
                    .graph
                    .product(&group.clone().filter(|&d| d != only).map(|d| shape[d]).collect::<Vec<_>>());
                if let Some(derived) =
                    extent.exact_div(others).or((!op.has("static_output_shape")).then(|| extent / others))
                {
                    let given = std::mem::replace(&mut shape[only], derived);
                    let agrees = given.eq(derived) | self.graph.constant(!op.has("static_output_shape"));
                    require!(self, agrees, "the output shape has {given} where the source leaves {derived}");
                }
            }
            let split = &shape[group];
            require!(
                self,
                self.graph.product(split).eq(extent),
                "an extent of {extent} does not split into {split:?}"
            );
        }
        Ok(shape)
    }

    /// Runs `lower` as the body of the nest being built, at the points where `reached` holds.
    pub fn in_body<T>(&mut self, reached: Num<'g>, lower: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outside = self.predicate.replace(reached);
        let result = lower(self);
        self.predicate = outside;
        result
    }

    /// The element that `region` yields for the indices `at`.
    fn element_at(
        &mut self,
        region: &'g Region,
        at: &[Num<'g>],
        element: Element,
        reached: Num<'g>,
    ) -> Result<Parts<'g>> {
        let yields = self
            .in_body(reached, |this| this.region(region, at.iter().map(|&index| index.into()).collect()))?;
        let [value] = <[Value; 1]>::try_from(yields)
            .map_err(|_| error!(Invalid, "its region must yield one element"))?;
        self.conform(value, &Type::Scalar(element), "yielded value")?.parts()
    }

    /// `array` with margins, whose elements `fill(lowerer, at, is in a margin)` gives.
    pub fn pad(
        &mut self,
        array: &Array<'g>,
        low: &[Num<'g>],
        high: &[Num<'g>],
        fill: impl FnOnce(&mut Self, &[Num<'g>], Num<'g>) -> Result<Parts<'g>>,
    ) -> Result<Array<'g>> {
        let rank = array.rank();
        ensure!(
            low.len() == rank && high.len() == rank,
            Invalid,
            "needs padding for both ends of {rank} axes"
        );
        let shape: Vec<Num> = (0..rank).map(|d| low[d] + array.shape[d] + high[d]).collect();
        self.require_extents(&shape)?;
        let at = self.outer(&shape);
        let from = Slice::contiguous(low.iter().map(|&low| low.like(0) - low).collect(), &shape).locate(&at);
        let fill = fill(self, &at, !array.contains(&from))?;
        self.store(array.element, &shape, &at, array.get_or(&from, &fill))
    }
}
