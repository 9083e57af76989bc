//! Folds as states that can be started, merged in any order and finished.
//!
//! Float minima and maxima run on integer ranks: a NaN is then looked for once for each term and not at
//! each merge. An argmax's state is a rank and an index.

use tensel_core::body::NodeId;
use tensel_core::kernel::{Affine, Fold, Nest, Source, Step};
use tensel_core::scalar::{BinaryOp, Cast, Comparison, Scalar, ScalarType};

use super::cast::cast;
use super::scalar::{binary, compare, from_words, literal, to_words, widened, word_count};
use super::{Point, Shader};

/// The values that a [`FoldGroup`] carries from one point to the next.
pub(crate) type State = Vec<String>;

/// The index in the state of an argmax that has seen no term.
const NO_INDEX: i32 = i32::MAX;

/// The folds of one stage that run in one loop: either all ordered, or none.
pub(crate) struct FoldGroup<'a> {
    nest: &'a Nest,
    pub members: Vec<usize>,
}

/// How one fold that is not ordered is computed.
#[derive(Clone, Copy)]
struct Combiner {
    /// The type of the terms.
    term: ScalarType,
    /// The type that they are combined in, and how.
    ty: ScalarType,
    op: BinaryOp,
    /// The rank of a NaN, if floats are combined by rank.
    nan_rank: Option<Scalar>,
    /// Whether an index follows the value in the state.
    indexed: bool,
}

impl Combiner {
    fn new(nest: &Nest, fold: &Fold) -> Self {
        use BinaryOp::{Max, MaxNumber, Min, MinNumber};
        let (Step::Combine(op) | Step::ArgMax(op)) = fold.step else { unreachable!("the fold is ordered") };
        let (term, indexed) = (nest.body[fold.term].ty, matches!(fold.step, Step::ArgMax(_)));
        if !(term.is_float() && matches!(op, Min | Max | MinNumber | MaxNumber)) {
            let op = if indexed { Max } else { op };
            return Self { term, ty: term.arithmetic(), op, nan_rank: None, indexed };
        }
        let ty = term.arithmetic().as_integer();
        let greatest = ty.signed_range().1;
        let nan_rank = Scalar::from_i64(ty, if matches!(op, Max | MinNumber) { greatest } else { -greatest });
        Self {
            term,
            ty,
            op: if matches!(op, Min | MinNumber) { Min } else { Max },
            nan_rank: Some(nan_rank),
            indexed,
        }
    }

    fn identity(self) -> Scalar {
        self.op.identity(self.ty).unwrap_or(Scalar::zero(self.ty))
    }

    fn enter(self, term: &str) -> String {
        let term = widened(self.term, term);
        match self.nan_rank {
            Some(rank) => format!("{}_rank({term}, {})", self.term.arithmetic(), literal(rank)),
            None => term,
        }
    }

    fn leave(self, value: &str) -> String {
        let float = self.term.arithmetic();
        let value =
            if self.nan_rank.is_some() { format!("{float}_from_rank({value})") } else { value.into() };
        cast(Cast::Signed, float, self.term, &value)
    }
}

impl<'a> FoldGroup<'a> {
    /// All of a nest's folds, in an order in which they can run.
    pub fn all(nest: &'a Nest) -> Vec<Self> {
        let key = |&k: &usize| (nest.folds[k].stage, nest.folds[k].step == Step::Ordered);
        let mut folds: Vec<usize> = (0..nest.folds.len()).collect();
        folds.sort_by_key(key);
        folds
            .chunk_by(|a, b| key(a) == key(b))
            .map(|members| Self { nest, members: members.to_vec() })
            .collect()
    }

    pub fn folds(&self) -> impl Iterator<Item = &'a Fold> {
        self.members.iter().map(|&k| &self.nest.folds[k])
    }

    pub fn is_ordered(&self) -> bool {
        self.folds().any(|fold| fold.step == Step::Ordered)
    }

    pub fn terms(&self) -> Vec<NodeId> {
        self.folds().map(|fold| fold.term).collect()
    }

    fn combiners(&self) -> impl Iterator<Item = Combiner> {
        self.folds().map(|fold| Combiner::new(self.nest, fold))
    }

    fn identities(&self) -> impl Iterator<Item = Scalar> {
        self.combiners()
            .flat_map(|c| std::iter::once(c.identity()).chain(c.indexed.then_some(NO_INDEX.into())))
    }

    /// The state before any point.
    pub fn identity(&self) -> State {
        self.identities().map(literal).collect()
    }

    /// How many words hold a state.
    pub fn words(&self) -> usize {
        self.identities().map(|value| word_count(value.ty())).sum()
    }

    pub fn to_words(&self, state: &[String]) -> Vec<String> {
        self.identities().zip(state).flat_map(|(like, value)| to_words(like.ty(), value)).collect()
    }

    /// The state whose words are now those of the expressions `word(0)`, `word(1)` and so on.
    pub fn read(&self, shader: &mut Shader, word: impl Fn(usize) -> String) -> State {
        let mut words = (0..).map(word);
        let mut value = |ty| from_words(ty, &words.by_ref().take(word_count(ty)).collect::<Vec<_>>());
        self.identities().map(|like| shader.snapshot("part", value(like.ty()))).collect()
    }

    /// The state that holds just `point`.
    pub fn term(&self, shader: &mut Shader, point: &Point) -> State {
        let mut state = State::new();
        for (combiner, term) in self.combiners().zip(shader.values(self.nest, point, &self.terms())) {
            state.push(shader.bind("v", combiner.enter(&term)));
            if combiner.indexed {
                let steps = (0..self.nest.extents.len()).map(|l| i64::from(l == self.nest.outer)).collect();
                state.push(format!("i32({})", shader.index(&Affine { offset: 0, steps }, point)));
            }
        }
        state
    }

    /// `state`, or the identity where `valid` is false.
    pub fn masked(&self, shader: &mut Shader, state: State, valid: Option<&str>) -> State {
        let Some(valid) = valid else { return state };
        let masked = state.iter().zip(self.identity());
        masked
            .map(|(value, identity)| shader.bind("v", format!("select({identity}, {value}, {valid})")))
            .collect()
    }

    pub fn merge(&self, shader: &mut Shader, a: &[String], b: &[String]) -> State {
        let mut merged = State::new();
        for Combiner { ty, op, indexed, .. } in self.combiners() {
            let (a, b) = (&a[merged.len()..], &b[merged.len()..]);
            if !indexed {
                merged.push(shader.bind("v", binary(op, ty, &a[0], &b[0])));
                continue;
            }
            let [less, equal] =
                [Comparison::Less, Comparison::Equal].map(|test| compare(test, ty, &a[0], &b[0]));
            let wins = shader.bind("ok", format!("{less} | ({equal} & ({} < {}))", b[1], a[1]));
            merged.extend((0..2).map(|k| shader.bind("v", format!("select({}, {}, {wins})", a[k], b[k]))));
        }
        merged
    }

    /// Merges one or more states pairwise, so that overlapping windows share their pairs.
    pub fn merge_all(&self, shader: &mut Shader, mut states: Vec<State>) -> State {
        while states.len() > 1 {
            let merge =
                |pair: &[State]| if let [a, b] = pair { self.merge(shader, a, b) } else { pair[0].clone() };
            states = states.chunks(2).map(merge).collect();
        }
        states.concat()
    }

    /// Merges `state` into the one that `variables` hold.
    pub fn accumulate(&self, shader: &mut Shader, variables: &[String], state: &[String]) {
        let so_far = shader.read_all(variables);
        let merged = self.merge(shader, &so_far, state);
        shader.assign_all(variables, &merged);
    }

    /// Takes in the folds' starting values, and makes their results known at `point`.
    pub fn finish(&self, shader: &mut Shader, point: &mut Point, state: &[String]) {
        let (mut results, mut state) = (Vec::new(), state);
        for (fold, combiner) in self.folds().zip(self.combiners()) {
            let init = shader.value(self.nest, point, fold.init);
            let is_identity = matches!(fold.step, Step::Combine(op) if op.identity(combiner.term) == self.nest.body.as_const(fold.init));
            let result = if combiner.indexed {
                format!("select({0}, {init}, {0} == {NO_INDEX})", state[1])
            } else if is_identity && combiner.nan_rank.is_none() {
                combiner.leave(&state[0])
            } else {
                let total = binary(combiner.op, combiner.ty, &combiner.enter(&init), &state[0]);
                combiner.leave(&shader.bind("v", total))
            };
            results.push(shader.bind("folded", result));
            state = &state[1 + usize::from(combiner.indexed)..];
        }
        self.make_known(point, &results, Source::Folded);
    }

    /// Gives `point` a value for each fold's `source`: its accumulator, or its result.
    pub fn make_known(&self, point: &mut Point, values: &[String], source: fn(usize) -> Source) {
        for (&k, value) in self.members.iter().zip(values) {
            let nodes = self.nest.body.sources().filter(|(_, other)| **other == source(k));
            point.known.extend(nodes.map(|(id, _)| (id, value.clone())));
        }
    }
}

impl Shader<'_> {
    /// New variables that hold `state`.
    pub fn variables(&mut self, state: &[String]) -> State {
        state.iter().map(|value| self.variable("running", value)).collect()
    }

    /// The values that `variables` hold now.
    pub fn read_all(&mut self, variables: &[String]) -> State {
        variables.iter().map(|variable| self.snapshot("part", variable)).collect()
    }

    pub fn assign_all(&mut self, places: &[String], values: &[String]) {
        places.iter().zip(values).for_each(|(place, value)| self.line(format_args!("{place} = {value};")));
    }
}
