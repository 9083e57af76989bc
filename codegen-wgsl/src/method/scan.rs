//! Prefix sums, and the radix sort that is built on them.
//!
//! Some GPUs never let a workgroup wait for another, so a scan totals its blocks, scans the totals and
//! then goes through the blocks again.

use tensel_core::Result;
use tensel_core::scalar::ScalarType::I32;

use crate::planner::Planner;
use crate::shader::{Action, Shader};

/// The elements that an invocation scans, and the keys that it sorts.
const VALUES_EACH: usize = 16;
const KEYS_EACH: usize = 32;
const DIGIT_BITS: u32 = 4;

/// Fills operand `sums` with the sums of ever more of operand `values`, from none to all.
pub(crate) fn scan(planner: &mut Planner, values: usize, sums: usize) -> Result<()> {
    let (count, size) = (planner.kernel.operands[values].len, planner.target.workgroup_size());
    let blocks = (count + 1).div_ceil(size * VALUES_EACH);
    let load = |shader: &mut Shader| {
        shader.define("count", count);
        shader.expose("values", values, Action::Load(4));
        shader.expand(include_str!("scan_load.wgsl"), |_, _| ());
    };
    let mut starts = None;
    if blocks > 1 {
        let totals = planner.scratch(I32, blocks);
        planner.dispatch("scan_totals", [blocks, size], |shader| {
            load(shader);
            shader.expose("totals", totals, Action::Store(1));
            shader.only_if(Some("local == 0u"), |shader| {
                shader.line("totals_store1(group, sum_of(rows.total));")
            });
        })?;
        let scanned = *starts.insert(planner.scratch(I32, blocks + 1));
        scan(planner, totals, scanned)?;
    }
    planner.dispatch("scan", [blocks, size], |shader| {
        load(shader);
        shader.expose("sums", sums, Action::Store(4));
        shader.expand(include_str!("scan_store.wgsl"), |shader, _| {
            let_loaded_or(shader, "block_start", starts, Action::Load(1), "group", "0u");
        });
    })
}

/// Sorts by one digit after another, from the lowest, between the results and a pair of scratch buffers.
pub(crate) fn sort(planner: &mut Planner, bound: u32) -> Result<()> {
    let (count, size) = (planner.kernel.operands[0].len, planner.target.workgroup_size());
    let blocks = count.div_ceil(size * KEYS_EACH);
    let digits = (bound.max(2) - 1).ilog2() / DIGIT_BITS + 1;
    let [counts, starts] = [0, 1].map(|extra| planner.scratch(I32, (blocks << DIGIT_BITS) + extra));
    let pairs = [[1, 2], if digits > 1 { [0, 1].map(|_| planner.scratch(I32, count)) } else { [1, 2] }];
    let (mut keys, mut origins) = (0, None);
    for digit in 0..digits {
        let [sorted, moved] = pairs[(digits - 1 - digit) as usize % 2];
        let define = |shader: &mut Shader| {
            shader.constant("VECTORS_EACH", KEYS_EACH / 4);
            for (name, value) in
                [("count", count), ("block_count", blocks), ("shift", (digit * DIGIT_BITS) as usize)]
            {
                shader.pass(name, value);
            }
            shader.expose("keys", keys, Action::Load(4));
            shader.expand(include_str!("sort_load.wgsl"), |_, _| ());
        };
        planner.dispatch("sort_count", [blocks, size], |shader| {
            define(shader);
            shader.expose("counts", counts, Action::Store(1));
            shader.expand(include_str!("sort_count.wgsl"), |_, _| ());
        })?;
        scan(planner, counts, starts)?;
        // Arrays that take several bindings each cannot all be bound at once.
        let together = if 4 * count > planner.target.binding_bytes { 1 } else { 2 };
        for results in [("key", sorted), ("origin", moved)].chunks(together) {
            planner.dispatch("sort_move", [blocks, size], |shader| {
                define(shader);
                shader.expose("starts", starts, Action::Load(1));
                shader.expand(include_str!("sort_move.wgsl"), |shader, hole| {
                    for &(name, operand) in results {
                        if hole == "store" {
                            shader.expose(&format!("new_{name}"), operand, Action::Store(1));
                            shader.line(format_args!("new_{name}_store1(to, {name}[i]);"));
                        } else if operand == moved {
                            let at = "min(first + turn, (count - 1u) / 4u)";
                            let_loaded_or(shader, name, origins, Action::Load(4), at, "places");
                        }
                    }
                });
            })?;
        }
        (keys, origins) = (sorted, Some(moved));
    }
    Ok(())
}

/// Defines `name` as unit `at` of an operand, or as `otherwise` if there is none.
fn let_loaded_or(
    shader: &mut Shader,
    name: &str,
    operand: Option<usize>,
    load: Action,
    at: &str,
    otherwise: &str,
) {
    let value = operand.map_or(otherwise.into(), |operand| {
        shader.expose(&format!("{name}s"), operand, load);
        format!("{name}s_{load}({at})")
    });
    shader.line(format_args!("let {name} = {value};"));
}
