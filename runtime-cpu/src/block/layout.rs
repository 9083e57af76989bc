//! Places a program's blocks in memory, so that few are live in the cache at once.

use super::compile::Facts;
use super::program::{Program, Value};
use crate::memory::LINE;

/// Gives each value a home. Those that are always computed just before their uses share homes; the
/// others must outlast a pass, and so must `kept`.
pub fn assign_homes(program: &mut Program, facts: &[Facts], kept: &[Value]) {
    let stages = program.stages.iter().flat_map(|stage| [&stage.start, &stage.step]);
    let passes: Vec<_> = stages.chain([&program.results, &program.sweep, &program.stores]).collect();
    let mut lasting = vec![false; facts.len()];
    kept.iter().for_each(|&value| lasting[value] = true);
    let mut last_use = vec![None; facts.len()];
    for (pass, instructions) in passes.iter().enumerate() {
        for (index, instruction) in instructions.iter().enumerate() {
            for value in instruction.values {
                let crosses = last_use[value].replace((pass, index)).is_some_and(|(other, _)| other != pass);
                lasting[value] |= crosses || instruction.loops != facts[value].loops;
            }
        }
    }

    // A vector may run over the end of a block, and two lines apart keeps loads clear of recent stores.
    let areas = program.tile.whole_areas();
    let bytes = |value: Value| {
        (areas[facts[value].shape.index()].span() * facts[value].ty.size()).next_multiple_of(LINE) + 2 * LINE
    };
    let (mut homes, mut end) = (vec![None; facts.len()], 0);
    for &value in kept {
        homes[value] = Some(end);
        end += bytes(value);
    }
    let mut free: Vec<Value> = Vec::new();
    for (pass, instructions) in passes.iter().enumerate() {
        for (index, instruction) in instructions.iter().enumerate() {
            for value in instruction.values {
                if homes[value].is_none() {
                    let vacant =
                        free.iter().rposition(|&other| !lasting[value] && bytes(other) == bytes(value));
                    homes[value] = vacant.map_or(Some(end), |vacant| homes[free.remove(vacant)]);
                    end += vacant.map_or(bytes(value), |_| 0);
                }
            }
            for value in instruction.values {
                if !lasting[value] && last_use[value].take_if(|last| *last == (pass, index)).is_some() {
                    free.push(value);
                }
            }
        }
    }
    (program.homes, program.bytes) = (homes.into_iter().map(Option::unwrap_or_default).collect(), end);
}
