//! Runs what a nest does with a value that a faster method computes: its *epilogue*.

use tensel_core::body::NodeId;
use tensel_core::kernel::{Access, Kernel, Nest, Source, Step};
use tensel_core::scalar::ScalarType;

use super::compile::Compiler;
use super::machine::Machine;
use super::ops::Block;
use super::program::{Program, Value};
use super::tile::Tile;
use crate::launch::Launch;
use crate::memory::Scratch;

/// What is left of a nest if a method supplies its samples, or its only fold from the identity on.
///
/// The result has no folds. `Folded(0)` in it stands for the supplied value.
pub fn remainder(nest: &Nest) -> Nest {
    let mut rest = nest.rebuilt(|body, id, source, args| {
        let ty = nest.body[id].ty;
        match (source, nest.folds.first()) {
            (Source::Resample(_), _) => body.source(ty, Source::Folded(0), &[]),
            (Source::Folded(_), Some(fold)) => {
                let supplied = body.source(ty, Source::Folded(0), &[]);
                let Step::Combine(op) = fold.step else { return supplied };
                if nest.body.as_const(fold.init) == op.identity(ty) {
                    return supplied;
                }
                let copy = |body: &mut _, id: NodeId, source: &Source, args: &[NodeId]| {
                    tensel_core::body::Body::source(body, nest.body[id].ty, source.clone(), args)
                };
                let init = body.import(&nest.body, [fold.init], copy)[fold.init];
                body.apply(op, &[supplied, init])
            }
            _ => body.source(ty, source.clone(), args),
        }
    });
    (rest.folds, rest.segments) = (Vec::new(), None);
    rest.with_affines(|_| ())
}

/// The access and value of a nest's only result, if that is stored plainly and nothing is checked.
pub fn only_store(nest: &Nest) -> Option<(&Access, NodeId)> {
    let [store] = &nest.stores[..] else { return None };
    let is_plain = store.access.guards.is_empty() && store.gathered.is_empty() && store.condition.is_none();
    (is_plain && nest.traps.is_empty()).then_some((&store.access, store.value))
}

pub fn is_supplied(nest: &Nest, node: NodeId) -> bool {
    nest.body.as_source(node) == Some(&Source::Folded(0))
}

pub struct Epilogue {
    program: Program,
    loops: usize,
    supplied: Value,
    /// The store and the size of its elements, if blocks can be computed right into the result.
    direct: Option<(Access, usize)>,
}

impl Epilogue {
    /// For a [`remainder`] whose supplied values come as blocks of `ty`.
    pub fn new(kernel: &Kernel, rest: &Nest, tile: Tile, ty: ScalarType) -> Self {
        let direct = only_store(rest).filter(|&(access, value)| {
            let pitch = tile.columns.map_or(1, |side| side.len);
            let steps = [(tile.rows, pitch as i64), (tile.columns, 1)];
            let is_dense = steps
                .iter()
                .all(|(side, step)| side.is_none_or(|side| access.address.steps[side.along] == *step));
            is_dense
                && access.address.steps.iter().all(|&step| step >= 0)
                && is_supplied(rest, value)
                && rest.body[value].ty == ty
        });
        let Some((access, _)) = direct else { return Self::of_lent_blocks(kernel, rest, tile, ty) };
        Self { program: Program::default(), loops: 0, supplied: 0, direct: Some((access.clone(), ty.size())) }
    }

    /// The same, for use with [`Finisher::finish_lent`].
    pub fn of_lent_blocks(kernel: &Kernel, rest: &Nest, tile: Tile, ty: ScalarType) -> Self {
        let (program, supplied) = Compiler::new(kernel, rest, tile).compile_epilogue(ty);
        Self { program, loops: rest.extents.len(), supplied, direct: None }
    }

    /// Whether blocks are computed right into the result.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// The bytes that a trip of loop `l` moves a block by: none, unless it is in the result.
    pub fn step(&self, l: usize) -> usize {
        self.direct.as_ref().map_or(0, |(access, size)| access.address.steps[l] as usize * size)
    }

    pub fn start<'a>(&'a self, launch: &'a Launch<'a>, scratch: &'a Scratch) -> Finisher<'a> {
        let machine = self.direct.is_none().then(|| Machine::new(&self.program, self.loops, launch, scratch));
        Finisher { epilogue: self, launch, machine }
    }
}

/// An epilogue as one thread runs it.
pub struct Finisher<'a> {
    epilogue: &'a Epilogue,
    launch: &'a Launch<'a>,
    machine: Option<Machine<'a>>,
}

impl<'a> Finisher<'a> {
    /// Where to put the values of the tile at `point`. Nothing but those may be written.
    #[inline(always)]
    pub fn block(&self, point: &[usize]) -> Block<'a> {
        match (&self.epilogue.direct, &self.machine) {
            (Some((access, size)), _) => {
                &self.launch.operand(access.operand)[access.address.at(point) as usize * size..]
            }
            (_, machine) => machine.as_ref().map_or(&[], |machine| machine.blocks[self.epilogue.supplied]),
        }
    }

    /// Finishes a tile that [`Tile::of_pixels`] made.
    #[inline]
    pub fn finish_pixels(&mut self, point: &[usize], pixels: usize) {
        if self.machine.is_none() {
            return;
        }
        let Tile { rows, columns } = self.epilogue.program.tile;
        self.finish(point, rows.and(columns).map_or([1, pixels], |channels| [pixels, channels.len]));
    }

    /// Finishes a tile whose values are in a block of the caller's.
    pub fn finish_lent(&mut self, block: Block<'a>, point: &[usize], size: [usize; 2]) {
        if let Some(machine) = &mut self.machine {
            machine.blocks[self.epilogue.supplied] = block;
        }
        self.finish(point, size);
    }

    /// Finishes that tile, of which `size` rows and columns are in use.
    fn finish(&mut self, point: &[usize], size: [usize; 2]) {
        let (Some(machine), program) = (&mut self.machine, &self.epilogue.program) else { return };
        let moved = machine.move_to(point, size);
        machine.run(&program.results, moved);
        machine.run(&program.stores, moved);
    }
}
