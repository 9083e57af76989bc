//! Fits the operands that a shader touches into the device's storage bindings.
//!
//! The rest of the shader reaches memory only through accessor functions such as `operand0_load4(at)`, which
//! are written last. So no method needs to know that an operand too large for one binding is shown in
//! pages, or that operands too many to bind are copied into a shared arena.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use tensel_core::kernel::Kernel;
use tensel_core::{Result, ensure};

use super::{COMPONENTS, uniforms, vector, words_type};
use crate::target::OUT_OF_BOUNDS;
use crate::{BUFFER_PADDING, Target};

/// The coarsest alignment that a device may ask of a binding's offset.
const BINDING_ALIGNMENT: usize = 256;

/// What an accessor function does. `at` numbers the operand's units of so many words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    /// `{name}_load{words}(at)`
    Load(usize),
    /// `{name}_store{words}(at, value)`
    Store(usize),
    /// `{name}_store_bits(at, mask, bits)` changes only the masked bits of a word, which takes atomics.
    StoreBits,
}

impl Action {
    fn words(self) -> usize {
        match self {
            Self::Load(words) | Self::Store(words) => words,
            Self::StoreBits => 1,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Load(words) => write!(f, "load{words}"),
            Self::Store(words) => write!(f, "store{words}"),
            Self::StoreBits => f.write_str("store_bits"),
        }
    }
}

/// What a shader does with one operand.
#[derive(Default)]
struct Use {
    name: String,
    /// The padded size of the operand.
    size: usize,
    touched: Option<Range<usize>>,
    actions: BTreeSet<Action>,
}

/// Parts of operands that are bound as one array.
pub(crate) struct Arena {
    /// Each operand, with its bytes. If there are several, they are copied end to end into scratch memory.
    pub members: Vec<(usize, Range<usize>)>,
    /// The bytes of the array that each of its bindings shows, from its start.
    pub pages: Vec<Range<usize>>,
    /// The operands that are stored to.
    pub written: Vec<usize>,
}

/// A shader's storage bindings, in order.
pub(crate) struct Layout {
    pub arenas: Vec<Arena>,
    /// Whether the status word comes after them.
    pub traps: bool,
}

pub(super) struct Bindings {
    uses: BTreeMap<usize, Use>,
    pub traps: bool,
}

impl Arena {
    pub fn bytes(&self) -> usize {
        self.members.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Bindings {
    pub fn new(target: &Target) -> Self {
        Self { uses: BTreeMap::new(), traps: target.traps_out_of_bounds }
    }

    pub fn name(&mut self, operand: usize, name: &str) {
        self.uses.entry(operand).or_default().name = name.into();
    }

    /// The name of the accessor that does `action`, to units whose numbers lie in `reach` if that is known.
    pub fn accessor(
        &mut self,
        kernel: &Kernel,
        operand: usize,
        action: Action,
        reach: Option<(i64, i64)>,
    ) -> String {
        let (described, entry) = (kernel.operands[operand], self.uses.entry(operand).or_default());
        if entry.name.is_empty() {
            entry.name = format!("operand{operand}");
        }
        entry.size = (described.len * described.ty.size()).next_multiple_of(BUFFER_PADDING);
        let byte = |unit: i64| (unit.max(0) as usize * action.words() * 4).min(entry.size);
        let bytes = reach.map_or(0..entry.size, |(least, greatest)| byte(least)..byte(greatest + 1));
        let old = entry.touched.clone().unwrap_or(bytes.clone());
        let start = old.start.min(bytes.start).min(entry.size - 1) / BINDING_ALIGNMENT * BINDING_ALIGNMENT;
        entry.touched = Some(start..old.end.max(bytes.end).max(start + 1).next_multiple_of(BUFFER_PADDING));
        entry.actions.insert(action);
        format!("{}_{action}", entry.name)
    }

    /// The declarations of the bindings and their accessors, and what to bind.
    pub fn lay_out(&self, target: &Target, dynamic: bool) -> Result<(String, Layout)> {
        let arenas = self.arenas(target)?;
        let (mut variables, mut accessors) = (Vec::new(), Vec::new());
        let mut declare = |name: &str, writable: bool, ty: &str| {
            let (binding, mode) = (variables.len(), if writable { "read_write" } else { "read" });
            variables.push(format!("@group(0) @binding({binding}) var<storage, {mode}> {name}: {ty};"));
        };
        for (number, arena) in arenas.iter().enumerate() {
            let array = Array::new(number, arena, &self.uses, target);
            let element = if array.atomic { "atomic<u32>".into() } else { words_type(array.words) };
            for page in &array.pages {
                declare(page, !arena.written.is_empty(), &format!("array<{element}>"));
            }
            let mut placed = 0;
            for (operand, bytes) in &arena.members {
                let shift = (placed as i64 - bytes.start as i64) / (array.words as i64 * 4);
                let at = match shift {
                    0 => "at".into(),
                    _ => format!(
                        "(at {} {})",
                        if shift < 0 { '-' } else { '+' },
                        uniforms::number(shift.unsigned_abs() as u32, dynamic)
                    ),
                };
                accessors.extend(array.accessors(&self.uses[operand], &at));
                placed += bytes.len();
            }
        }
        if self.traps {
            declare("status", true, "atomic<u32>");
        }
        accessors.insert(0, variables.join("\n"));
        Ok((accessors.join("\n\n"), Layout { arenas, traps: self.traps }))
    }

    /// Gives each operand its own bindings if they suffice, else lets the smallest ones share.
    fn arenas(&self, target: &Target) -> Result<Vec<Arena>> {
        let alone = |(&operand, entry): (&usize, &Use), whole: bool| {
            let touched = entry.touched.clone().filter(|_| !whole || entry.size > target.binding_bytes);
            let written =
                entry.actions.iter().any(|action| !matches!(action, Action::Load(_))).then_some(operand);
            let members = vec![(operand, touched.unwrap_or(0..entry.size))];
            Arena { members, pages: Vec::new(), written: written.into_iter().collect() }
        };
        let pages = |arena: &Arena| -> Vec<Range<usize>> {
            let bytes = arena.bytes();
            let page = if bytes <= target.binding_bytes { bytes } else { 1 << target.binding_bytes.ilog2() };
            (0..bytes).step_by(page).map(|start| start..bytes.min(start + page)).collect()
        };
        let count =
            |arenas: &[Arena]| arenas.iter().map(|a| pages(a).len()).sum::<usize>() + usize::from(self.traps);

        let mut arenas: Vec<Arena> = self.uses.iter().map(|entry| alone(entry, true)).collect();
        if count(&arenas) > target.storage_bindings {
            arenas = self.uses.iter().map(|entry| alone(entry, false)).collect();
        }
        while count(&arenas) > target.storage_bindings {
            arenas.sort_by_key(|arena| std::cmp::Reverse(arena.bytes()));
            let total: usize = arenas.iter().map(Arena::bytes).sum();
            let smallest = arenas.split_off(arenas.len().saturating_sub(2));
            ensure!(
                smallest.len() == 2
                    && smallest.iter().map(Arena::bytes).sum::<usize>() <= target.binding_bytes,
                Limit,
                "a kernel needs {total} bytes at once, but the device binds only {} buffers of {} bytes",
                target.storage_bindings,
                target.binding_bytes
            );
            let members = smallest.iter().flat_map(|arena| arena.members.clone()).collect();
            let written = smallest.into_iter().flat_map(|arena| arena.written).collect();
            arenas.push(Arena { members, pages: Vec::new(), written });
        }
        for arena in &mut arenas {
            arena.pages = pages(arena);
        }
        Ok(arenas)
    }
}

/// An [`Arena`] as the shader declares it.
struct Array {
    pages: Vec<String>,
    /// The elements in a page.
    page_len: usize,
    /// The words in an element: as many as the narrowest access takes.
    words: usize,
    atomic: bool,
    traps_out_of_bounds: bool,
}

impl Array {
    fn new(number: usize, arena: &Arena, uses: &BTreeMap<usize, Use>, target: &Target) -> Self {
        let uses: Vec<&Use> = arena.members.iter().map(|(operand, _)| &uses[operand]).collect();
        let actions = || uses.iter().flat_map(|entry| &entry.actions);
        let atomic = actions().any(|&action| action == Action::StoreBits);
        let words = actions().map(|action| action.words()).min().unwrap_or(1);
        let name = if let [only] = uses[..] { only.name.clone() } else { format!("arena{number}") };
        let pages = match arena.pages.len() {
            1 => vec![name],
            count => (0..count).map(|page| format!("{name}_page{page}")).collect(),
        };
        let page_len = arena.pages[0].len() / (4 * words);
        Self { pages, page_len, words, atomic, traps_out_of_bounds: target.traps_out_of_bounds }
    }

    /// Does `statement` to the element at index `at`, in whichever page that is.
    fn with_element(&self, at: &str, statement: impl Fn(&str) -> String) -> String {
        let [earlier @ .., last] = &self.pages[..] else { return String::new() };
        let check = self.traps_out_of_bounds.then(|| {
            let len = format!("{}u + arrayLength(&{last})", earlier.len() * self.page_len);
            format!("if {at} >= {len} {{ atomicMax(&status, ~{OUT_OF_BOUNDS}u); }}\n    ")
        });
        let check = check.unwrap_or_default();
        if earlier.is_empty() {
            return check + &statement(&format!("{last}[{at}]"));
        }
        let case = |page: &str| statement(&format!("{page}[{at} % {}u]", self.page_len));
        let cases =
            earlier.iter().enumerate().map(|(n, page)| format!("        case {n}u: {{ {} }}\n", case(page)));
        let cases: String = cases.collect();
        format!(
            "{check}switch {at} / {}u {{\n{cases}        default: {{ {} }}\n    }}",
            self.page_len,
            case(last)
        )
    }

    /// The accessors of one operand, whose element `at` has this index in the array.
    fn accessors(&self, entry: &Use, at: &str) -> Vec<String> {
        let by_element = entry.actions.iter().map(|action| match action {
            Action::Load(_) => Action::Load(self.words),
            Action::Store(_) => Action::Store(self.words),
            Action::StoreBits => Action::StoreBits,
        });
        let actions: BTreeSet<Action> = by_element.chain(entry.actions.iter().copied()).collect();
        let function = |action: Action| {
            let signature = match action {
                Action::Load(words) => format!("(at: u32) -> {}", words_type(words)),
                Action::Store(words) => format!("(at: u32, value: {})", words_type(words)),
                Action::StoreBits => "(at: u32, mask: u32, bits: u32)".into(),
            };
            let body = match action.words() == self.words {
                true => self.with_element(at, |element| self.on_element(action, element)),
                false => self.in_pieces(&entry.name, action),
            };
            format!("fn {}_{action}{signature} {{\n    {body}\n}}", entry.name)
        };
        actions.into_iter().map(function).collect()
    }

    fn on_element(&self, action: Action, element: &str) -> String {
        match (action, self.atomic) {
            (Action::Load(_), false) => format!("return {element};"),
            (Action::Load(_), true) => format!("return atomicLoad(&{element});"),
            (Action::Store(_), false) => format!("{element} = value;"),
            (Action::Store(_), true) => format!("atomicStore(&{element}, value);"),
            (Action::StoreBits, _) => {
                format!("atomicAnd(&{element}, ~mask); atomicOr(&{element}, bits & mask);")
            }
        }
    }

    /// Does an action that is wider than the array's elements.
    fn in_pieces(&self, name: &str, action: Action) -> String {
        let (unit, pieces) = (self.words, action.words() / self.words);
        let places = (0..pieces).map(|piece| format!("at * {pieces}u + {piece}u"));
        if let Action::Load(words) = action {
            let loads: Vec<String> = places.map(|at| format!("{name}_load{unit}({at})")).collect();
            return format!("return vec{words}({});", loads.join(", "));
        }
        let words = COMPONENTS.map(|component| format!("value.{component}"));
        let stores = places
            .zip(words.chunks(unit))
            .map(|(at, piece)| format!("{name}_store{unit}({at}, {});", vector(piece)));
        stores.collect::<Vec<_>>().join("\n    ")
    }
}
