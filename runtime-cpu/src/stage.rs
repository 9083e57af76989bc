//! Copies what a load reads into a form that suits a method: with its padding written out, in another type,
//! or in another order.

use smallvec::SmallVec;
use tensel_core::Result;
use tensel_core::backend::MAX_ELEMENTS;
use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::{Access, Affine, Guard, Kernel, Nest, Operand, Source, Usage, Work};
use tensel_core::scalar::{BinaryOp, Cast, Scalar, ScalarType};

use crate::launch::{Launch, Method, Preparation};
use crate::memory::Buffer;
use crate::prelude::Prelude;
use crate::team::Team;

/// An axis of the operand, as far as the nest reaches along it.
#[derive(Clone)]
struct Axis {
    index: Affine,
    stride: i64,
    /// The guard that bounds it, and what a step along it adds to that guard's index.
    guard: Option<(usize, i64)>,
}

/// Recovers the operand's axes. Loops that slide over the same elements share one, but each of `fastest` gets
/// its own, after all others.
fn axes(nest: &Nest, access: &Access, fastest: &[usize]) -> Option<Vec<Axis>> {
    let (steps, mut axes) = (&access.address.steps, Vec::<Axis>::new());
    let is_taken = |axes: &[Axis], l: usize| axes.iter().any(|axis| axis.index.steps[l] != 0);
    for (guard, Guard { index, .. }) in access.guards.iter().enumerate() {
        let stride = index.loops().next().map(|l| steps[l] / index.steps[l])?;
        index.loops().all(|l| steps[l] == stride * index.steps[l] && !is_taken(&axes, l)).then_some(())?;
        axes.push(Axis { index: index.clone(), stride, guard: Some((guard, 1)) });
    }
    let mut loops: Vec<usize> =
        access.address.loops().filter(|&l| !is_taken(&axes, l) && !fastest.contains(&l)).collect();
    loops.sort_by_key(|&l| steps[l].abs());
    for l in loops {
        let overlaps = |axis: &Axis| {
            let len = axis.index.range(&nest.extents).1 + 1;
            axis.guard.is_none()
                && steps[l] % axis.stride == 0
                && (1..=len).contains(&(steps[l] / axis.stride))
        };
        if !axes.last().is_some_and(overlaps) {
            axes.push(Axis {
                index: Affine { offset: 0, steps: vec![0; steps.len()] },
                stride: steps[l],
                guard: None,
            });
        }
        let axis = axes.last_mut()?;
        axis.index.steps[l] = steps[l] / axis.stride;
    }
    axes.sort_by_key(|axis| std::cmp::Reverse(axis.stride.abs()));
    for &l in fastest {
        let shared = axes.iter().position(|axis| axis.index.steps[l] != 0);
        let axis = match shared.map(|place| (place, axes[place].index.steps[l])) {
            Some((place, 1)) if fastest.len() == 1 => axes.remove(place),
            shared => {
                let index = Affine {
                    offset: 0,
                    steps: (0..steps.len()).map(|other| i64::from(other == l)).collect(),
                };
                let guard = shared.and_then(|(place, step)| {
                    axes[place].index.steps[l] = 0;
                    Some((axes[place].guard?.0, step))
                });
                Axis { index, stride: steps[l], guard }
            }
        };
        axes.push(axis);
    }
    Some(axes)
}

/// A dense copy of all that a load reads.
pub struct Stage {
    extents: Vec<usize>,
    from: Access,
    to: Affine,
    len: usize,
    ty: ScalarType,
    fill: Option<Scalar>,
    /// The load, as it reads the copy.
    pub within: Access,
}

impl Stage {
    /// In the copy, the loops of `fastest` take the smallest steps. Gathered axes take the largest.
    pub fn new(nest: &Nest, load: NodeId, fastest: &[usize]) -> Option<Self> {
        let (access, fill) = (nest.as_load(load)?, nest.constant_fill(load));
        let (axes, gathered) = (axes(nest, access, fastest)?, access.gathers.len());
        (access.guards.is_empty() || fill.is_some()).then_some(())?;
        let zero = |loops: usize| Affine { offset: 0, steps: vec![0; loops] };
        let (mut to, mut extents, mut len) =
            (zero(gathered + axes.len()), vec![0; gathered + axes.len()], 1_usize);
        let guards = access.guards.iter().map(|guard| Guard { index: to.clone(), ..*guard }).collect();
        let mut from = Access {
            guards,
            ..Access::plain(access.operand, Affine { offset: access.address.offset, ..to.clone() })
        };
        let mut within = Access { address: zero(nest.extents.len()), guards: Vec::new(), ..access.clone() };
        for l in (0..extents.len()).rev() {
            to.steps[l] = len as i64;
            if let Some(gather) = within.gathers.get_mut(l) {
                (extents[l], from.address.steps[l], gather.stride) =
                    (gather.extent, gather.stride, len as i64);
            } else {
                let Axis { index, stride, guard } = &axes[l - gathered];
                let (least, greatest) = index.range(&nest.extents);
                (extents[l], from.address.steps[l]) = ((greatest - least + 1) as usize, *stride);
                from.address.offset += (least - index.offset) * stride;
                if let &Some((guard, step)) = guard {
                    from.guards[guard].index.offset += least * step;
                    from.guards[guard].index.steps[l] = step;
                }
                within.address.offset += (index.offset - least) * len as i64;
                within
                    .address
                    .steps
                    .iter_mut()
                    .zip(&index.steps)
                    .for_each(|(step, own)| *step += own * len as i64);
            }
            len = len.checked_mul(extents[l]).filter(|&len| len <= MAX_ELEMENTS)?;
        }
        Some(Self { extents, from, to, len, ty: nest.body[load].ty, fill, within })
    }

    /// Makes the copy, in the type of `zero_point` and less that.
    pub fn prelude(&self, preparation: &mut Preparation, cast: Cast, zero_point: Scalar) -> Result<Prelude> {
        let mut body = Body::default();
        let fill = self.fill.map(|fill| body.constant(fill));
        let element = body.source(self.ty, Source::Load(self.from.clone()), fill.as_slice());
        let mut value = body.cast(cast, element, zero_point.ty());
        if !zero_point.is_zero() {
            let zero_point = body.constant(zero_point);
            value = body.apply(BinaryOp::Sub, &[value, zero_point]);
        }
        Prelude::new(preparation, self.extents.clone(), body, &[value], (&self.to, self.len))
    }
}

/// A method that runs on a copy of one operand, which is made first.
pub struct Staged {
    prelude: Prelude,
    method: Box<dyn Method>,
}

impl Staged {
    /// `choose` gets the nest as it reads the [`Stage`].
    pub fn new(
        preparation: &mut Preparation,
        nest: &Nest,
        (load, fastest): (NodeId, &[usize]),
        choose: impl FnOnce(&mut Preparation, &Nest) -> Result<Option<Box<dyn Method>>>,
    ) -> Result<Option<Self>> {
        let Some(stage) = Stage::new(nest, load, fastest) else { return Ok(None) };
        let mut operands = preparation.kernel.operands.clone();
        let within = Access { operand: operands.len(), ..stage.within.clone() };
        operands.push(Operand { ty: stage.ty, len: stage.len, usage: Usage::Read });
        let staged = nest.rebuilt(|body, id, source, args| match id == load {
            true => body.source(stage.ty, Source::Load(within.clone()), &args[..within.gathers.len()]),
            false => body.source(nest.body[id].ty, source.clone(), args),
        });
        let mut constants = preparation.constants.to_vec();
        constants.resize(operands.len(), None);
        let kernel = Kernel { operands, work: Work::Nest(staged.clone()), ..preparation.kernel.clone() };
        let mut inner = Preparation {
            level: preparation.level,
            kernel: &kernel,
            constants: &constants,
            team: preparation.team,
        };
        // The copy takes the workspace.
        let Some(method) = choose(&mut inner, &staged)?.filter(|method| method.workspace() == 0) else {
            return Ok(None);
        };
        Ok(Some(Self { prelude: stage.prelude(preparation, Cast::Signed, Scalar::zero(stage.ty))?, method }))
    }
}

impl Method for Staged {
    fn name(&self) -> &'static str {
        self.method.name()
    }

    fn workspace(&self) -> usize {
        self.prelude.bytes
    }

    fn needs_slack(&self, operand: usize) -> bool {
        self.method.needs_slack(operand)
    }

    fn run(&self, launch: &Launch, team: &mut Team) {
        self.prelude.run(launch, team, launch.workspace);
        let buffers: SmallVec<[&Buffer; 16]> =
            launch.buffers.iter().copied().chain([launch.workspace]).collect();
        self.method.run(&Launch { buffers: &buffers, ..*launch }, team);
    }
}
