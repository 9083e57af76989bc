//! Writes one shader.
//!
//! An invocation works on a small tile of points, and the code for each point is written out as scalars.
//! An expression is computed once in its scope however often it is asked for, so points share their
//! common work with no further analysis: that is how the points of a vector come to share one load, and
//! neighbouring windows their overlap. It follows that [`Shader::bind`] must never see a variable that
//! changes within the scope; [`Shader::snapshot`] reads those.

mod access;
mod bindings;
mod body;
mod cast;
mod fold;
mod point;
mod scalar;
mod uniforms;

use std::collections::HashMap;
use std::fmt::Display;

pub(crate) use access::packed;
pub(crate) use body::Outputs;
pub(crate) use fold::{FoldGroup, State};
pub(crate) use point::Point;
pub(crate) use scalar::{from_words, loop_trips, to_words, word_count};
use tensel_core::kernel::Kernel;
use tensel_core::{Result, ensure};

use self::bindings::Bindings;
pub(crate) use self::bindings::{Action, Arena, Layout};
use self::uniforms::Uniforms;
use crate::{Dispatch, Target, library};

/// The bytes of the widest load or store.
pub(crate) const VECTOR_BYTES: usize = 16;
pub(crate) const COMPONENTS: [char; 4] = ['x', 'y', 'z', 'w'];

/// A shader that is being written. Its `main` knows the numbers `group` and `local`.
pub(crate) struct Shader<'a> {
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    name: &'static str,
    workgroups: usize,
    declarations: Vec<String>,
    main: String,
    /// For each open block, the names of the expressions that it has computed.
    scopes: Vec<HashMap<String, String>>,
    names_taken: HashMap<&'static str, usize>,
    uniforms: Uniforms,
    bindings: Bindings,
}

impl<'a> Shader<'a> {
    pub fn new(
        name: &'static str,
        kernel: &'a Kernel,
        target: &'a Target,
        workgroups: usize,
        workgroup_size: usize,
    ) -> Self {
        let mut shader = Self {
            kernel,
            target,
            name,
            workgroups,
            declarations: Vec::new(),
            main: include_str!("entry.wgsl").into(),
            scopes: vec![HashMap::new()],
            names_taken: HashMap::new(),
            uniforms: Uniforms::default(),
            bindings: Bindings::new(target),
        };
        shader.constant("WORKGROUP_SIZE", workgroup_size);
        if workgroups > target.workgroups_per_axis {
            shader.return_unless_below("group", workgroups);
        }
        shader
    }

    /// Adds a line to `main`. A brace at either end closes or opens a scope.
    pub fn line(&mut self, text: impl Display) {
        let text = text.to_string();
        if text.starts_with('}') {
            self.scopes.pop();
        }
        if !text.is_empty() {
            self.main.extend(std::iter::repeat_n("    ", self.scopes.len()));
        }
        self.main.extend([&text, "\n"]);
        if text.ends_with('{') {
            self.scopes.push(HashMap::new());
        }
    }

    /// Adds a skeleton to `main`, and calls `fill` for each line of the form `$hole`.
    pub fn expand(&mut self, skeleton: &str, mut fill: impl FnMut(&mut Self, &str)) {
        for line in skeleton.lines().map(str::trim) {
            match line.strip_prefix('$') {
                Some(hole) => fill(self, hole),
                None => self.line(line),
            }
        }
    }

    /// Adds what `write` does, under a condition if there is one.
    pub fn only_if(&mut self, condition: Option<&str>, write: impl FnOnce(&mut Self)) {
        let Some(condition) = condition else { return write(self) };
        self.line(format_args!("if {condition} {{"));
        write(self);
        self.line("}");
    }

    pub fn return_unless_below(&mut self, value: &str, count: usize) {
        let count = self.number(count);
        self.only_if(Some(&format!("{value} >= {count}")), |shader| shader.line("return;"));
    }

    fn fresh_name(&mut self, prefix: &'static str) -> String {
        let taken = self.names_taken.entry(prefix).or_default();
        *taken += 1;
        format!("{prefix}{}", *taken - 1)
    }

    /// A name for the value that `expression` has now.
    pub fn snapshot(&mut self, prefix: &'static str, expression: impl Display) -> String {
        let name = self.fresh_name(prefix);
        self.line(format_args!("let {name} = {expression};"));
        name
    }

    /// A name for `expression`, which is computed only if no open scope has done so.
    pub fn bind(&mut self, prefix: &'static str, expression: String) -> String {
        if expression.starts_with(char::is_alphabetic)
            && expression.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            return expression;
        }
        if let Some(name) = self.scopes.iter().find_map(|scope| scope.get(&expression)) {
            return name.clone();
        }
        let name = self.snapshot(prefix, &expression);
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(expression, name.clone());
        }
        name
    }

    /// A new variable.
    pub fn variable(&mut self, prefix: &'static str, initial: impl Display) -> String {
        let name = self.fresh_name(prefix);
        self.line(format_args!("var {name} = {initial};"));
        name
    }

    /// A name for all of `conditions` holding, unless there are none.
    pub fn all_of(&mut self, conditions: &[String]) -> Option<String> {
        (!conditions.is_empty()).then(|| self.bind("ok", conditions.join(" & ")))
    }

    /// A `u32` that may differ between the launches of a dynamic kernel.
    pub fn number(&self, value: usize) -> String {
        uniforms::number(value as u32, self.kernel.dynamic)
    }

    /// Whether to write a check, given whether it `may_fail` with the present extents. A dynamic kernel
    /// always checks, so that it stays one shader.
    pub fn checks(&self, may_fail: bool) -> bool {
        may_fail || self.kernel.dynamic
    }

    /// Gives a skeleton a number that may differ between the launches of a dynamic kernel.
    pub fn define(&mut self, name: &str, value: usize) {
        self.line(format_args!("let {name} = {};", self.number(value)));
    }

    /// Gives a skeleton a number that is always data, so that one shader serves every value.
    pub fn pass(&mut self, name: &str, value: usize) {
        let value = uniforms::as_data(value as u32);
        self.line(format_args!("let {name} = {value};"));
    }

    /// Gives a skeleton a number that is always part of the shader's text.
    pub fn constant(&mut self, name: &str, value: usize) {
        self.declarations.push(format!("const {name} = {value}u;"));
    }

    /// Declares an array in workgroup memory, and gives its name.
    pub fn workgroup_array(&mut self, prefix: &'static str, element: &str, len: usize) -> String {
        let name = self.fresh_name(prefix);
        self.declare(format!("var<workgroup> {name}: array<{element}, {len}>;"));
        name
    }

    /// Adds an item outside `main`, unless it is there.
    pub fn declare(&mut self, item: String) {
        if !self.declarations.contains(&item) {
            self.declarations.push(item);
        }
    }

    /// Gives a skeleton an accessor to the whole of an operand, which it calls `name`.
    pub fn expose(&mut self, name: &str, operand: usize, action: Action) {
        self.bindings.name(operand, name);
        self.accessor(operand, action, None);
    }

    fn accessor(&mut self, operand: usize, action: Action, reach: Option<(i64, i64)>) -> String {
        self.bindings.accessor(self.kernel, operand, action, reach)
    }

    /// The dispatch, with its bindings still to be taken from the layout.
    pub fn finish(mut self) -> Result<(Dispatch, Layout)> {
        let (buffers, layout) = self.bindings.lay_out(self.target, self.kernel.dynamic)?;
        if self.target.declares_subgroups && self.main.contains("subgroup") {
            self.declarations.insert(0, "enable subgroups;\n".into());
        }
        let [buffers, main] = [&buffers, &self.main].map(|text| self.uniforms.resolve(text));
        let (launch, uniforms) = self.uniforms.finish();
        let parts = [self.declarations.join("\n"), launch, buffers, main + "}"];
        let mut wgsl = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
        for item in library::needed_by(&wgsl, self.target) {
            wgsl.extend(["\n\n", item]);
        }
        wgsl.push('\n');

        let most = self.target.workgroups_per_axis;
        let layers = self.workgroups.div_ceil(most.saturating_mul(most));
        ensure!(layers <= most, Limit, "{} workgroups are more than the device can launch", self.workgroups);
        let rows = self.workgroups.div_ceil(layers * most);
        let workgroups = [self.workgroups.div_ceil(layers * rows), rows, layers].map(|count| count as u32);
        Ok((Dispatch { name: self.name, wgsl, bindings: Vec::new(), uniforms, workgroups }, layout))
    }
}

/// The WGSL type of `words` words.
fn words_type(words: usize) -> String {
    if words == 1 { "u32".into() } else { format!("vec{words}<u32>") }
}

/// One value from one, two or four parts.
pub(crate) fn vector(parts: &[String]) -> String {
    match parts {
        [only] => only.clone(),
        _ => format!("vec{}({})", parts.len(), parts.join(", ")),
    }
}
