//! Turns a dispatch into a kernel descriptor, once its extents are known.

use super::{Dispatch, Job, Plan};
use crate::backend::MAX_ELEMENTS;
use crate::body::{Args, Body, NodeId};
use crate::ir::{self, Index, Poly, Primitive, TensorId};
use crate::kernel::{
    Access, Affine, Gather, Guard, Kernel, Nest, Operand, Resample, ResampledAxis, Source, Store, Usage, Work,
};
use crate::scalar::Scalar;
use crate::{Result, ensure};

/// A kernel, and where a launch finds what it takes.
pub(super) struct Resolved {
    pub kernel: Kernel,
    pub operands: Vec<TensorId>,
    pub params: Vec<NodeId>,
}

/// What a dispatch comes to.
pub(super) enum Resolution {
    Launch(Box<Resolved>),
    /// Writes one zero to this tensor: the scan of nothing.
    Zero(TensorId),
    Nothing,
}

impl Plan {
    /// The elements of `tensor`, given the host scalars.
    pub(super) fn len(&self, tensor: TensorId, scalars: &[Scalar]) -> Result<usize> {
        let len = self.function[tensor].len.value(|node| scalars[node.index()].as_i64());
        ensure!(
            (0..=MAX_ELEMENTS as i64).contains(&len),
            Limit,
            "a tensor of {len} elements is past the limit of {MAX_ELEMENTS}"
        );
        Ok(len as usize)
    }

    /// `aliases` says, for each operand, the first one that is in the same buffer.
    pub(super) fn resolve(
        &self,
        dispatch: &Dispatch,
        scalars: &[Scalar],
        aliases: &[usize],
    ) -> Result<Resolution> {
        let operand = |&tensor: &TensorId| {
            let usage = if self.constant.get(tensor.index()) == Some(&true) && !self.function[tensor].mutable
            {
                Usage::Constant
            } else {
                Usage::Read
            };
            Ok(Operand { ty: self.function[tensor].ty, len: self.len(tensor, scalars)?, usage })
        };
        let mut operands = dispatch.operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let dynamic = !dispatch.shape_scalars.is_empty();
        let (kind, bound, inputs) = match &dispatch.job {
            Job::Nest(nest) => {
                let resolver = Resolver {
                    nest,
                    scalars,
                    tensors: &dispatch.operands,
                    aliases,
                    order: [nest.loops_that_are(false), nest.loops_that_are(true)].concat(),
                };
                return resolver.kernel(operands, dynamic);
            }
            Job::Primitive { kind, bound, inputs } => (*kind, scalars[bound.index()].as_i64(), *inputs),
        };
        let work = match kind {
            Primitive::Scan if operands[0].len == 0 => return Ok(Resolution::Zero(dispatch.operands[1])),
            Primitive::Sort if operands[0].len == 0 => return Ok(Resolution::Nothing),
            Primitive::Scan => Work::Scan,
            Primitive::Sort => Work::Sort { bound: bound.clamp(1, i32::MAX.into()) as u32 },
            Primitive::Rows(kind) => Work::Rows { kind, columns: bound as usize },
        };
        operands[inputs..].iter_mut().for_each(|operand| operand.usage = Usage::Write);
        let kernel = Kernel { operands, params: Vec::new(), dynamic, work };
        Ok(Resolution::Launch(Box::new(Resolved {
            kernel,
            operands: dispatch.operands.clone(),
            params: Vec::new(),
        })))
    }
}

struct Resolver<'a> {
    nest: &'a ir::Nest,
    scalars: &'a [Scalar],
    tensors: &'a [TensorId],
    aliases: &'a [usize],
    /// The IR's loops, outer ones first.
    order: Vec<usize>,
}

impl Resolver<'_> {
    fn value(&self, poly: &Poly) -> i64 {
        poly.value(|node| self.scalars[node.index()].as_i64())
    }

    fn affine(&self, poly: &Poly) -> Affine {
        Affine {
            offset: self.value(&poly.part(None)),
            steps: self.order.iter().map(|&l| self.value(&poly.part(Some(l)))).collect(),
        }
    }

    fn operand(&self, tensor: TensorId) -> usize {
        let place =
            self.tensors.iter().position(|&other| other == tensor).expect("a dispatch lists its tensors");
        self.aliases.get(place).copied().unwrap_or(place)
    }

    /// The flat access, and its resampled axes.
    fn access(&self, access: &ir::Access) -> (Access, Vec<ResampledAxis>) {
        let (mut address, mut gathers, mut resampled) = (Poly::default(), Vec::new(), Vec::new());
        let mut stride = 1_i64;
        for axis in access.axes.iter().rev() {
            let source = Gather { stride, extent: self.value(&axis.extent) as usize };
            match &axis.index {
                Index::Affine(index) => address = &address + &(index * &stride.into()),
                Index::Gathered(arg) => gathers.push((*arg, source)),
                Index::Resampled(index, scale) => resampled
                    .insert(0, ResampledAxis { coordinate: self.affine(index), source, scale: *scale }),
            }
            stride = stride.saturating_mul(source.extent as i64);
        }
        gathers.sort_by_key(|(arg, _)| *arg);
        let guards = access
            .guards
            .iter()
            .map(|[index, extent]| Guard { index: self.affine(index), extent: self.value(extent) as usize });
        let gathers = gathers.into_iter().map(|(_, gather)| gather).collect();
        (
            Access {
                operand: self.operand(access.tensor),
                address: self.affine(&address),
                gathers,
                guards: guards.collect(),
            },
            resampled,
        )
    }

    fn source(&self, source: &ir::Source, operands: &[Operand], params: &[NodeId]) -> Source {
        match source {
            ir::Source::Load(access) => Source::Load(self.access(access).0),
            ir::Source::Resample(access, interpolation) => {
                let (Access { operand, address, .. }, axes) = self.access(access);
                let axes = axes.try_into().expect("a sample has two resampled axes");
                Source::Resample(Box::new(Resample {
                    operand,
                    element: operands[operand].ty,
                    address,
                    axes,
                    interpolation: *interpolation,
                }))
            }
            ir::Source::Index(index) => {
                let (Affine { offset, steps }, wrapped) =
                    (self.affine(index), |value: i64| i64::from(value as i32));
                Source::Index(Affine {
                    offset: wrapped(offset),
                    steps: steps.into_iter().map(wrapped).collect(),
                })
            }
            ir::Source::Host(node) => {
                Source::Param(params.iter().position(|param| param == node).unwrap_or_default())
            }
            ir::Source::Accumulator(fold) => Source::Accumulator(*fold),
            ir::Source::Folded(fold) => Source::Folded(*fold),
            ir::Source::Search(tensor) => Source::Search(self.operand(*tensor)),
            ir::Source::Variable(_) | ir::Source::Entry => unreachable!("lowering leaves neither in a nest"),
        }
    }

    fn kernel(&self, mut operands: Vec<Operand>, dynamic: bool) -> Result<Resolution> {
        let extents: Vec<usize> =
            self.order.iter().map(|&l| self.value(&self.nest.loops[l].extent).max(0) as usize).collect();
        let outer = self.nest.loops_that_are(false).len();
        if extents[..outer].contains(&0) {
            return Ok(Resolution::Nothing);
        }
        let points =
            |loops: &[usize]| loops.iter().fold(1_usize, |points, &extent| points.saturating_mul(extent));
        ensure!(
            points(&extents[..outer]).max(points(&extents[outer..])) <= MAX_ELEMENTS,
            Limit,
            "loops of {extents:?} trips are past the limit of {MAX_ELEMENTS} points"
        );

        let params: Vec<NodeId> = self.nest.params().collect();
        let mut body = Body::default();
        let map = body.import(&self.nest.body, self.nest.roots(), |body, id, source, args| {
            body.source(self.nest.body[id].ty, self.source(source, &operands, &params), args)
        });
        let mut renumbered = ir::Nest { body: Body::default(), ..self.nest.clone() };
        renumbered.renumber(&|node| map[node]);
        let ir::Nest { folds, stores, traps, .. } = renumbered;
        let store = |ir::Store { access: target, gathered, value, condition }: ir::Store| {
            let access = self.access(&target.place).0;
            operands[access.operand].usage =
                if target.destination.is_some() { Usage::Update } else { Usage::Write };
            Store { access, gathered, value, condition }
        };
        let stores = stores.into_iter().map(store).collect();
        let segments = self.nest.segments.map(|positions| self.operand(positions));
        let nest = Nest { extents, outer, segments, body, folds, stores, traps }.simplified(&operands);
        if nest.stores.is_empty() && nest.traps.is_empty() {
            return Ok(Resolution::Nothing);
        }
        check_bounds(&nest, &operands)?;
        Ok(Resolution::Launch(Box::new(self.without_unused(nest, &operands, &params, dynamic))))
    }

    /// Numbers the operands and parameters that `nest` still uses.
    fn without_unused(&self, nest: Nest, operands: &[Operand], params: &[NodeId], dynamic: bool) -> Resolved {
        fn number(kept: &mut Vec<usize>, old: &mut usize) {
            let new = kept.iter().position(|other| other == old).unwrap_or(kept.len());
            kept.extend((new == kept.len()).then_some(*old));
            *old = new;
        }
        let (mut kept_operands, mut kept_params, mut types) = (Vec::new(), Vec::new(), Vec::new());
        let mut nest = nest.rebuilt(|body, id, source, args: &[NodeId]| {
            let (mut source, ty) = (source.clone(), nest.body[id].ty);
            match &mut source {
                Source::Load(Access { operand, .. }) | Source::Search(operand) => {
                    number(&mut kept_operands, operand)
                }
                Source::Resample(resample) => number(&mut kept_operands, &mut resample.operand),
                Source::Param(param) => {
                    number(&mut kept_params, param);
                    types.push(ty);
                }
                _ => {}
            }
            body.source(ty, source, &Args::from(args))
        });
        let others =
            nest.segments.iter_mut().chain(nest.stores.iter_mut().map(|store| &mut store.access.operand));
        others.for_each(|operand| number(&mut kept_operands, operand));
        let kernel = Kernel {
            operands: kept_operands.iter().map(|&old| operands[old]).collect(),
            params: types,
            dynamic,
            work: Work::Nest(nest),
        };
        Resolved {
            kernel,
            operands: kept_operands.iter().map(|&old| self.tensors[old]).collect(),
            params: kept_params.iter().map(|&old| params[old]).collect(),
        }
    }
}

/// Lowering has checked every index. Runtimes do not check again, so this makes sure.
fn check_bounds(nest: &Nest, operands: &[Operand]) -> Result<()> {
    let loads = nest.body.iter().filter_map(|(node, _)| nest.as_load(node));
    for access in loads.chain(nest.stores.iter().map(|store| &store.access)) {
        let fits = |affine: &Affine| {
            <[i64; 2]>::from(affine.range(&nest.extents)).iter().all(|&end| i32::try_from(end).is_ok())
        };
        ensure!(access.affines().all(fits), Limit, "an index does not fit 32 bits");
        let (least, greatest) = access.address.range(&nest.extents);
        let gathered: i64 =
            access.gathers.iter().map(|gather| gather.stride * (gather.extent as i64 - 1)).sum();
        let is_inside = least >= 0 && greatest + gathered < operands[access.operand].len as i64;
        ensure!(
            is_inside || !access.guards.is_empty(),
            Failed,
            "it reaches outside a tensor of {} elements",
            operands[access.operand].len
        );
    }
    Ok(())
}
