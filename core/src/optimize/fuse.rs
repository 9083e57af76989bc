//! Fusion: a nest takes in the nest that made a tensor it reads, so that the tensor never exists.

use rustc_hash::FxHashMap;

use super::compose::{align, inline};
use super::constants::constant_tensors;
use crate::ir::{self, Access, Action, Function, Nest, Operation, Poly, Source, TensorId, TensorInfo};
use crate::kernel::Step;

/// Larger bodies spill registers and compile slowly.
const MAX_NODES: usize = 96;
/// With its result and a constant, this fills the eight buffers that WebGPU promises a shader.
const MAX_INPUTS: usize = 6;
/// A longer row leaves the cache between its stages.
const MAX_ROW: i64 = 1 << 15;

/// What a pass lets a nest take in.
#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// A transpose, slice, pad or broadcast: it becomes index arithmetic, for each of its users.
    Movement,
    /// Elementwise arithmetic, if each element is then still computed once.
    Arithmetic,
    /// A nest with folds, whose epilogue the elementwise consumer becomes.
    Epilogue,
    /// A reduction of the rows that the consumer runs along, and then the arithmetic that they share.
    Row,
}

pub(super) fn fuse(function: &mut Function) {
    let (constant, users) = (constant_tensors(function), function.users());
    Fuser { tensors: &function.tensors, constant, users }.block(&mut function.body.operations);
}

struct Fuser<'a> {
    tensors: &'a [TensorInfo],
    constant: Vec<bool>,
    /// How many operations use each tensor.
    users: Vec<usize>,
}

/// One block's operations. Those that were taken in by all their users are `None`.
struct Schedule {
    operations: Vec<Option<Operation>>,
    producers: FxHashMap<TensorId, usize>,
    /// The operations that would like to overwrite each tensor.
    writers: FxHashMap<TensorId, Vec<usize>>,
}

impl Schedule {
    fn nest(&self, place: usize) -> Option<&Nest> {
        match &self.operations[place].as_ref()?.action {
            Action::Nest(nest) => Some(nest),
            _ => None,
        }
    }
}

impl Fuser<'_> {
    fn block(&mut self, operations: &mut Vec<Operation>) {
        let (mut producers, mut writers) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (place, operation) in operations.iter_mut().enumerate() {
            operation.action.blocks_mut().into_iter().for_each(|block| self.block(block));
            producers.extend(
                operation
                    .action
                    .results()
                    .into_iter()
                    .filter_map(|result| Some((result.as_tensor()?, place))),
            );
            ir::walk(std::slice::from_ref(operation), &mut |inner| {
                let handed_on =
                    inner.action.transfers().into_iter().filter_map(|(source, _)| source.as_tensor());
                handed_on
                    .chain(inner.action.destinations())
                    .for_each(|tensor| writers.entry(tensor).or_default().push(place));
            });
        }
        let mut schedule =
            Schedule { operations: operations.drain(..).map(Some).collect(), producers, writers };
        let count = schedule.operations.len();
        // Arithmetic goes from the last nest to the first, so that a value used twice has one user by its turn.
        for rule in [Rule::Movement, Rule::Epilogue, Rule::Arithmetic, Rule::Epilogue, Rule::Row] {
            let backwards = matches!(rule, Rule::Arithmetic | Rule::Row);
            for place in (0..count).map(|step| if backwards { count - 1 - step } else { step }) {
                while self.take_in_one(&mut schedule, place, rule).is_some() {}
            }
        }
        operations.extend(schedule.operations.into_iter().flatten());
    }

    /// Lets the nest at `place` take in the latest producer that it can.
    fn take_in_one(&mut self, schedule: &mut Schedule, place: usize, rule: Rule) -> Option<()> {
        let consumer = schedule.nest(place)?;
        let mut loads: Vec<(usize, &Access)> = (consumer.body.sources())
            .filter_map(|(_, source)| {
                if let Source::Load(access) = source {
                    Some((*schedule.producers.get(&access.tensor)?, access))
                } else {
                    None
                }
            })
            .collect();
        loads.sort_by_key(|&(producer, _)| std::cmp::Reverse(producer));
        let (from, fused) = loads.into_iter().find_map(|(from, access)| {
            let producer = schedule.nest(from)?;
            let fused = self.fused(consumer, access, producer, rule)?;
            self.can_delay(schedule, producer, from..place, &fused).then_some((from, fused))
        })?;

        let origin = schedule.operations[from].as_ref()?.origin;
        let is_heavy = !schedule.nest(from)?.folds.is_empty() || schedule.nest(from).is_some_and(resamples);
        let operation = schedule.operations[place].as_mut()?;
        self.count_uses(&operation.action, -1);
        operation.action = Action::Nest(Box::new(fused));
        self.count_uses(&operation.action, 1);
        if is_heavy {
            operation.origin = origin;
        }
        let is_unused = |operation: &mut Operation| {
            operation
                .action
                .results()
                .iter()
                .filter_map(|result| result.as_tensor())
                .all(|tensor| self.users[tensor.index()] == 0)
        };
        if let Some(unused) = schedule.operations[from].take_if(is_unused) {
            self.count_uses(&unused.action, -1);
        }
        Some(())
    }

    fn count_uses(&mut self, action: &Action, change: isize) {
        for tensor in action.own_uses() {
            self.users[tensor.index()] = self.users[tensor.index()].saturating_add_signed(change);
        }
    }

    /// Whether `producer`'s reads can wait until the end of `span`, where `fused` stands, without making
    /// a write on the way need a copy.
    fn can_delay(
        &self,
        schedule: &Schedule,
        producer: &Nest,
        span: std::ops::Range<usize>,
        fused: &Nest,
    ) -> bool {
        producer.reads().all(|tensor| {
            let is_written = schedule
                .writers
                .get(&tensor)
                .is_some_and(|writers| writers.iter().any(|writer| span.contains(writer)));
            let clashes = fused
                .stores
                .iter()
                .any(|store| store.access.destination == Some(tensor) && !fused.can_overwrite(store, tensor));
            !self.tensors[tensor.index()].mutable && !is_written && !clashes
        })
    }

    /// `consumer` with `producer` in place of `access`, if `rule` allows that.
    fn fused(&self, consumer: &Nest, access: &Access, producer: &Nest, rule: Rule) -> Option<Nest> {
        let ([store], tensor) = (&producer.stores[..], access.tensor) else { return None };
        let is_movement = matches!(producer.body.as_source(store.value), Some(Source::Load(load)) if load.axes.iter().all(|axis| axis.affine().is_some()))
            && producer.folds.is_empty()
            && producer.traps.is_empty();
        let is_wanted = match rule {
            Rule::Movement => is_movement && self.suits_movement(consumer, access, producer),
            _ => self.suits_computation(consumer, access, producer, rule),
        };
        if !is_wanted || self.tensors[tensor.index()].mutable || producer.segments.is_some() {
            return None;
        }
        let axes =
            producer.whole_store(store).filter(|axes| axes.iter().all(|&l| !producer.loops[l].inner))?;
        let shape: Vec<Poly> = store.access.place.axes.iter().map(|axis| axis.extent.clone()).collect();
        let mut fused = consumer.clone();
        let (access, at) = align(&mut fused, access.clone(), &shape)?;
        let mut indices = vec![Poly::default(); producer.loops.len()];
        axes.iter().zip(&at).for_each(|(&l, index)| indices[l] = index.clone());
        if rule == Rule::Movement {
            inline(&mut fused, |other| *other == access, producer, &indices)?;
            return Some(fused);
        }
        let inner = share_loops(&mut fused, &at, producer, rule)?;
        producer
            .loops_that_are(true)
            .into_iter()
            .zip(inner)
            .for_each(|(own, shared)| indices[own] = Poly::of_loop(shared));
        inline(&mut fused, |other| other.tensor == tensor, producer, &indices)?;
        Some(fused)
    }

    fn suits_movement(&self, consumer: &Nest, access: &Access, producer: &Nest) -> bool {
        let value = &producer.body[producer.stores[0].value];
        let Some(&fill) = value.args.last() else { return true };
        // A contraction can skip the padding of one factor, if that is a constant.
        let is_only_padding =
            || consumer.loads().all(|(_, other)| other == access || other.guards.is_empty());
        let has_constant_fill = producer.body.as_const(fill).is_some();
        !self.constant[access.tensor.index()]
            && (consumer.folds.is_empty() || (has_constant_fill && is_only_padding()))
    }

    fn suits_computation(&self, consumer: &Nest, access: &Access, producer: &Nest, rule: Rule) -> bool {
        let tensor = access.tensor;
        let is_map = consumer.folds.is_empty();
        let fits_rule = match (rule, producer.folds.is_empty()) {
            (Rule::Arithmetic, true) => !resamples(producer) || (is_map && !resamples(consumer)),
            (Rule::Epilogue, false) => is_map && consumer.traps.is_empty() && !resamples(consumer),
            (Rule::Row, true) => is_row(consumer) && !resamples(producer),
            (Rule::Row, false) => {
                (is_map || is_row(consumer))
                    && producer.folds.iter().all(|fold| matches!(fold.step, Step::Combine(_)))
            }
            _ => false,
        };
        if !fits_rule
            || self.users[tensor.index()] != 1
            || consumer.body.len() + producer.body.len() > MAX_NODES
        {
            return false;
        }
        let is_same_load = |source: &Source| matches!(source, Source::Load(other) if other.is_plain() && (other == access || other.address() == access.address()));
        let is_only_use = consumer
            .body
            .sources()
            .all(|(_, source)| source.tensor() != Some(tensor) || is_same_load(source))
            && consumer.segments != Some(tensor)
            && consumer.stores.iter().all(|store| store.access.destination != Some(tensor));
        let is_constant = |tensor: &TensorId| self.constant[tensor.index()];
        let can_wait_for_load = is_constant(&tensor)
            && producer.reads().next().is_some()
            && !consumer.stores.iter().all(|store| is_constant(&store.access.place.tensor));
        let mut inputs: Vec<TensorId> = consumer
            .reads()
            .chain(producer.reads())
            .filter(|read| *read != tensor && !is_constant(read))
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        is_only_use && !can_wait_for_load && inputs.len() <= MAX_INPUTS
    }
}

fn resamples(nest: &Nest) -> bool {
    nest.body.sources().any(|(_, source)| matches!(source, Source::Resample(..)))
}

/// Whether it stores along its inner loops.
fn is_row(nest: &Nest) -> bool {
    nest.stores
        .iter()
        .flat_map(|store| store.access.place.indices())
        .flat_map(Poly::loops)
        .any(|l| nest.loops[l].inner)
}

/// Checks that `consumer`, reading `producer`'s element `at`, would compute none twice. Gives the loops
/// of `consumer` that stand for the producer's inner ones, making them if needed.
fn share_loops(consumer: &mut Nest, at: &[Poly], producer: &Nest, rule: Rule) -> Option<Vec<usize>> {
    let volume = |nest: &Nest, loops: &[usize]| Poly::product(loops.iter().map(|&l| &nest.loops[l].extent));
    let (used, unused): (Vec<usize>, Vec<usize>) =
        (0..consumer.loops.len()).partition(|&l| at.iter().flat_map(Poly::loops).any(|used| used == l));
    let spare = (&volume(producer, &producer.loops_that_are(false)) - &volume(consumer, &used)).as_const();
    let is_strided = at.iter().all(|index| index.loops().count() <= 1);
    let is_one_to_one = spare == Some(0) && (is_strided || consumer.folds.is_empty());
    let inner = producer.loops_that_are(true);

    if producer.folds.is_empty() {
        let is_repeated = !unused.is_empty() && unused != consumer.loops_that_are(true);
        let is_cheaper = is_one_to_one || (is_strided && producer.traps.is_empty());
        return (!is_repeated && is_cheaper && (consumer.segments.is_none() || producer.traps.is_empty()))
            .then(Vec::new);
    }
    if rule == Rule::Epilogue {
        (is_one_to_one && unused.is_empty()).then_some(())?;
        consumer.loops.iter_mut().for_each(|l| l.inner = false);
        consumer.loops.extend(inner.iter().map(|&l| producer.loops[l].clone()));
        return Some((used.len()..consumer.loops.len()).collect());
    }
    let [store] = &consumer.stores[..] else { return None };
    let is_contiguous = consumer.whole_store(store)?.ends_with(&unused);
    let is_same_row = unused
        .iter()
        .map(|&l| &consumer.loops[l].extent)
        .eq(inner.iter().map(|&l| &producer.loops[l].extent));
    let is_short = volume(consumer, &unused).as_const().is_none_or(|len| len <= MAX_ROW);
    let keeps_rows = consumer.folds.is_empty() || consumer.loops_that_are(true) == unused;
    (is_one_to_one
        && !unused.is_empty()
        && is_contiguous
        && is_same_row
        && is_short
        && keeps_rows
        && !resamples(consumer))
    .then_some(())?;
    unused.iter().for_each(|&l| consumer.loops[l].inner = true);
    Some(unused)
}
