//! Loads and stores, in the widest units that their alignment allows.

use std::collections::BTreeMap;

use tensel_core::kernel::Access;
use tensel_core::scalar::{Scalar, ScalarType};

use super::point::{Linear, Term};
use super::scalar::{from_bits, from_words, to_words};
use super::{Action, COMPONENTS, Point, Shader, VECTOR_BYTES, vector};

/// One element that is to be stored.
pub(super) struct Write {
    pub address: Linear,
    pub condition: Option<String>,
    pub value: String,
}

/// Words that have been loaded, and where in them an element lies.
pub(crate) struct Fetched {
    words: Vec<String>,
    /// The `u32` number of its lowest bit.
    first_bit: String,
}

/// What a guarded load gives where a guard fails.
pub(super) struct Fill<'a> {
    pub value: &'a str,
    pub constant: Option<Scalar>,
}

impl Shader<'_> {
    /// The element's number. `gathered` starts with an `i32` for each gathered axis.
    pub(super) fn address(&mut self, access: &Access, point: &Point, gathered: &[String]) -> Linear {
        let mut address = point.linear(&access.address);
        for (gather, index) in access.gathers.iter().zip(gathered).filter(|(gather, _)| gather.stride != 0) {
            let last = self.number(gather.extent.saturating_sub(1));
            let name = self.bind("n", format!("min(u32({index}), {last})"));
            address.terms.push(Term { name, factor: gather.stride, bound: gather.extent.max(1) });
        }
        address
    }

    /// A condition for each guard that may fail at `point`.
    pub(super) fn guards(&mut self, access: &Access, point: &Point) -> Vec<String> {
        let mut conditions = Vec::new();
        for guard in &access.guards {
            // Points that pass or fail together get the same condition, and so can share a store.
            let index = point.linear(&guard.index);
            let together = index.alignment(1 << (guard.extent | VECTOR_BYTES).trailing_zeros());
            let (index, extent) = (index.divided(together).0, guard.extent / together);
            let (least, greatest) = index.range();
            if self.checks(least < 0 || greatest >= extent as i64) {
                let test = format!("{} < {}", self.sum(&index), self.number(extent));
                conditions.push(self.bind("ok", test));
            }
        }
        conditions
    }

    /// Loads the unit that holds an element. Nothing waits for memory until the words are used.
    pub fn fetch(&mut self, access: &Access, point: &Point, gathered: &[String]) -> Fetched {
        let operand = self.kernel.operands[access.operand];
        let (size, address) = (operand.ty.size(), self.address(access, point, gathered));
        let per_word = (4 / size).max(1);
        let wanted = point.run(&access.address).next_power_of_two().clamp(per_word, VECTOR_BYTES / size);
        let elements = address.alignment(wanted);

        let (unit, within) = address.divided(elements);
        let ((least, greatest), last) = (unit.range(), (operand.len - 1) / elements);
        let mut at = self.sum(&unit);
        let mut reach = (least, greatest);
        if self.checks(least < 0 || greatest > last as i64) {
            reach = (least.clamp(0, last as i64), greatest.clamp(0, last as i64));
            at = format!("min({at}, {})", self.number(reach.1 as usize));
        }
        if elements < per_word {
            let (at, units) = (self.bind("at", at), (per_word / elements) as i64);
            let load =
                self.accessor(access.operand, Action::Load(1), Some((reach.0 / units, reach.1 / units)));
            let word = self.bind("word", format!("{load}({at} / {units}u)"));
            let first_bit = format!("{at} % {units}u * {}u + {}u", elements * size * 8, within * size * 8);
            return Fetched { words: vec![word], first_bit };
        }
        let count = elements * size / 4;
        let load = self.accessor(access.operand, Action::Load(count), Some(reach));
        let loaded = self.bind("word", format!("{load}({at})"));
        let word =
            |word: usize| if count == 1 { loaded.clone() } else { format!("{loaded}.{}", COMPONENTS[word]) };
        let first = within * size / 4;
        Fetched {
            words: (first..first + size.div_ceil(4)).map(word).collect(),
            first_bit: format!("{}u", within * size % 4 * 8),
        }
    }

    pub(super) fn load(
        &mut self,
        access: &Access,
        point: &Point,
        gathered: &[String],
        fill: Option<Fill>,
    ) -> String {
        let ty = self.kernel.operands[access.operand].ty;
        let Fetched { mut words, first_bit } = self.fetch(access, point, gathered);
        let guards = self.guards(access, point);
        let mut fill = fill.zip(self.all_of(&guards));
        if ty.size() < 4
            && let Some((Fill { constant: Some(constant), .. }, inside)) = &fill
        {
            // One choice serves all the elements of a word.
            let repeated = constant.bits() * if ty.size() == 1 { 0x0101_0101 } else { 0x0001_0001 };
            words[0] = self.bind("word", format!("select({repeated:#x}u, {}, {inside})", words[0]));
            fill = None;
        }
        let value = if ty.size() < 4 { from_bits(ty, &words[0], &first_bit) } else { from_words(ty, &words) };
        match fill {
            Some((fill, inside)) => format!("select({}, {value}, {inside})", fill.value),
            None => value,
        }
    }

    /// Stores elements of one operand. If `may_overrun`, whatever follows the last one may be overwritten.
    pub(super) fn store(&mut self, operand: usize, writes: &[Write], may_overrun: bool) {
        let ty = self.kernel.operands[operand].ty;
        let widths = [VECTOR_BYTES, 8, 4].into_iter().filter(|&bytes| bytes >= ty.size());
        let whole = |bytes: usize| Some((bytes / 4, whole_units(writes, bytes / ty.size(), may_overrun)?));
        let Some((words, units)) = widths.filter_map(whole).next().or_else(|| {
            (ty.size() >= 4)
                .then(|| (ty.size() / 4, writes.iter().map(|w| (w.address.clone(), vec![w])).collect()))
        }) else {
            return writes.iter().for_each(|write| self.store_part_of_word(operand, write));
        };
        for run in units.chunk_by(|a, b| a.1[0].condition == b.1[0].condition) {
            self.only_if(run[0].1[0].condition.as_deref(), |shader| {
                for (unit, members) in run {
                    let values: Vec<&str> = members.iter().map(|write| write.value.as_str()).collect();
                    let store = shader.accessor(operand, Action::Store(words), Some(unit.range()));
                    let at = shader.sum(unit);
                    shader.line(format_args!("{store}({at}, {});", vector(&packed(ty, &values))));
                }
            });
        }
    }

    /// Another invocation may be storing to the same word.
    fn store_part_of_word(&mut self, operand: usize, write: &Write) {
        let ty = self.kernel.operands[operand].ty;
        let (per_word, bits, (least, greatest)) =
            (4 / ty.size() as i64, ty.size() * 8, write.address.range());
        let store = self.accessor(operand, Action::StoreBits, Some((least / per_word, greatest / per_word)));
        self.only_if(write.condition.as_deref(), |shader| {
            let at = shader.sum(&write.address);
            let at = shader.bind("at", at);
            let shift = shader.bind("n", format!("{at} % {per_word}u * {bits}u"));
            let (mask, value) = ((1_u32 << bits) - 1, &to_words(ty, &write.value)[0]);
            shader.line(format_args!(
                "{store}({at} / {per_word}u, {mask:#x}u << {shift}, {value} << {shift});"
            ));
        });
    }
}

/// The writes as aligned units of `elements` elements, if each unit is stored whole or not at all.
fn whole_units(writes: &[Write], elements: usize, may_overrun: bool) -> Option<Vec<(Linear, Vec<&Write>)>> {
    let mut units: BTreeMap<Linear, BTreeMap<usize, &Write>> = BTreeMap::new();
    for write in writes {
        let (unit, within) =
            (write.address.alignment(elements) == elements).then(|| write.address.divided(elements))?;
        units.entry(unit).or_default().insert(within, write);
    }
    let is_whole = |members: &BTreeMap<usize, &Write>| {
        members.len() == elements
            && (may_overrun || members.values().all(|w| w.condition == members[&0].condition))
    };
    (units.len() * elements == writes.len() && units.values().all(is_whole))
        .then(|| units.into_iter().map(|(unit, members)| (unit, members.into_values().collect())).collect())
}

/// The words that hold neighbouring elements.
pub(crate) fn packed(ty: ScalarType, values: &[&str]) -> Vec<String> {
    let words = values.iter().flat_map(|value| to_words(ty, value)).collect::<Vec<_>>();
    let word = |parts: &[String]| match parts {
        [_, _, _, _] => format!("pack4xU8({})", vector(parts)),
        [low, high] => format!("insertBits({low}, {high}, 16u, 16u)"),
        _ => parts[0].clone(),
    };
    words.chunks((4 / ty.size()).max(1)).map(word).collect()
}
