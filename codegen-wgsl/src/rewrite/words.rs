//! Moves narrow elements a word at a time.

use tensel_core::body::Body;
use tensel_core::kernel::{Access, Nest, Relayout, Source, Store, Structure};
use tensel_core::scalar::{Scalar, ScalarType};

use crate::planner::Planner;

impl Planner<'_> {
    /// A copy of narrow elements as a copy of the words that hold them, if it moves only whole words.
    pub fn in_whole_words(&mut self, nest: &Nest) -> Option<Nest> {
        let Structure::Relayout(Relayout { from, to, fill }) = self.kernel.structure(nest) else {
            return None;
        };
        let (last, size) = (nest.outer.checked_sub(1)?, self.kernel.operands[to.operand].ty.size());
        let per_word = Some(4 / size as i64).filter(|&count| count > 1)?;
        let moves_words = |Access { address, guards, .. }: &Access| {
            address.steps[last] == 1
                && address.steps[..last].iter().chain([&address.offset]).all(|step| step % per_word == 0)
                && guards.iter().all(|guard| guard.index.steps[last] == 0)
        };
        let fill = fill.map_or(Some(Scalar::from(0)), |fill| nest.body.as_const(fill))?.bits();
        if from.operand == to.operand
            || nest.extents[last] as i64 % per_word != 0
            || !moves_words(from)
            || !moves_words(to)
        {
            return None;
        }
        let [from, to] = [from, to].map(|access| {
            let mut access = Access { operand: self.as_words(access.operand), ..access.clone() };
            access.address.steps[..last]
                .iter_mut()
                .chain([&mut access.address.offset])
                .for_each(|step| *step /= per_word);
            access
        });
        let mut words = Nest { body: Body::default(), ..nest.clone() };
        let fill = (0..per_word).fold(0, |word, _| word << (8 * size) | fill);
        let fill = (!from.guards.is_empty()).then(|| words.body.constant(fill as i32));
        let value = words.body.source(ScalarType::I32, Source::Load(from), fill.as_slice());
        words.stores = vec![Store::new(to, value)];
        words.extents[last] /= per_word as usize;
        Some(words.simplified(&self.kernel.operands))
    }
}
