//! Picks a method for each nest, and collects the dispatches.

use tensel_core::kernel::{Kernel, Nest, Operand, Structure, Usage, Work};
use tensel_core::scalar::ScalarType;
use tensel_core::{ErrorKind, Result};

use crate::method::{self, Contracting, Grid, MergePath, Method, Transposition};
use crate::shader::{Arena, Shader};
use crate::{BUFFER_PADDING, Binding, Place, Program, Resource, Step, Target};

pub(crate) struct Planner<'a> {
    /// The kernel, with an operand added for each scratch buffer.
    pub kernel: Kernel,
    pub target: &'a Target,
    /// The buffer behind each operand.
    resources: Vec<Resource>,
    program: Program,
}

impl<'a> Planner<'a> {
    pub fn new(kernel: &Kernel, target: &'a Target) -> Self {
        let resources = (0..kernel.operands.len()).map(Resource::Operand).collect();
        Self { kernel: kernel.clone(), target, resources, program: Program::default() }
    }

    pub fn plan(mut self) -> Result<Program> {
        match self.kernel.work.clone() {
            Work::Rows { kind, .. } => tensel_core::bail!(Bug, "the row kernel {kind:?} is not for a GPU"),
            Work::Scan => method::scan(&mut self, 0, 1)?,
            Work::Sort { bound } => method::sort(&mut self, bound)?,
            Work::Nest(nest) => {
                // What one store leaves alone may be another's result.
                for (index, operand) in self.kernel.operands.iter_mut().enumerate() {
                    if nest.stores.iter().filter(|store| store.access.operand == index).count() > 1 {
                        operand.usage = Usage::Update;
                    }
                }
                let nest = self.in_whole_words(&nest).unwrap_or_else(|| nest.resampling_by_gathers());
                let nest = self.flattened(&nest).unwrap_or(nest);
                self.separate(&nest).unwrap_or_else(|| self.nest(&nest, true))?;
            }
        }
        Ok(self.program)
    }

    /// Adds the steps that run a simplified nest. It is split for speed's sake only if `may_split`.
    pub fn nest(&mut self, nest: &Nest, may_split: bool) -> Result<()> {
        if nest.stores.is_empty() && nest.traps.is_empty() {
            return Ok(());
        }
        let method = self.method(nest);
        let needed = method.trips().div_ceil(self.target.loop_trips);
        let parts = needed.max(if may_split { method.parts() } else { 1 });
        if parts > 1 && nest.inner_points() > 1 {
            return self.split(nest, parts);
        }
        let before = self.program.steps.len();
        match method.write(self, nest) {
            Err(error) if error.kind() == ErrorKind::Limit => {
                self.program.steps.truncate(before);
                self.halve(nest).unwrap_or(Err(error))
            }
            outcome => outcome,
        }
    }

    fn method<'n>(&self, nest: &'n Nest) -> Box<dyn Method + 'n> {
        fn boxed<'n>(method: impl Method + 'n) -> Box<dyn Method + 'n> {
            Box::new(method)
        }
        let (kernel, target) = (&self.kernel, self.target);
        let special = match kernel.structure(nest) {
            Structure::Relayout(_) | Structure::Map => Transposition::new(kernel, nest, target).map(boxed),
            Structure::Contraction(parts) => Contracting::new(kernel, nest, parts, target).map(boxed),
            Structure::Segmented => MergePath::new(kernel, nest, target).map(boxed),
            _ => None,
        };
        special.unwrap_or_else(|| boxed(Grid::new(kernel, nest, target)))
    }

    /// A new operand in scratch memory.
    pub fn scratch(&mut self, ty: ScalarType, len: usize) -> usize {
        let resource = self.scratch_buffer(len * ty.size());
        self.add_operand(resource, Operand { ty, len, usage: Usage::Update })
    }

    /// A new operand that shows the bytes of `operand` as `I32`s.
    pub fn as_words(&mut self, operand: usize) -> usize {
        let Operand { ty, len, usage } = self.kernel.operands[operand];
        let words = Operand { ty: ScalarType::I32, len: (len * ty.size()).div_ceil(4), usage };
        self.add_operand(self.resources[operand], words)
    }

    fn add_operand(&mut self, resource: Resource, operand: Operand) -> usize {
        self.resources.push(resource);
        self.kernel.operands.push(operand);
        self.resources.len() - 1
    }

    fn scratch_buffer(&mut self, bytes: usize) -> Resource {
        self.program.scratch.push(bytes.next_multiple_of(BUFFER_PADDING));
        Resource::Scratch(self.program.scratch.len() - 1)
    }

    /// Adds a dispatch of the shader that `write` fills in.
    pub fn dispatch(
        &mut self,
        name: &'static str,
        [workgroups, workgroup_size]: [usize; 2],
        write: impl FnOnce(&mut Shader),
    ) -> Result<()> {
        let mut shader = Shader::new(name, &self.kernel, self.target, workgroups, workgroup_size);
        write(&mut shader);
        let (mut dispatch, layout) = shader.finish()?;
        let mut copies_back = Vec::new();
        for arena in &layout.arenas {
            let Place { resource, offset } = self.gather(arena, &mut copies_back);
            dispatch.bindings.extend(arena.pages.iter().map(|page| Binding {
                resource,
                bytes: offset + page.start..offset + page.end,
                writable: !arena.written.is_empty(),
            }));
        }
        dispatch.bindings.extend(layout.traps.then_some(Binding {
            resource: Resource::Status,
            bytes: 0..4,
            writable: true,
        }));
        self.program.steps.push(Step::Dispatch(dispatch));
        self.program.steps.append(&mut copies_back);
        Ok(())
    }

    /// Where an arena starts. If it has several members, they are first copied there.
    fn gather(&mut self, arena: &Arena, copies_back: &mut Vec<Step>) -> Place {
        if let [(operand, bytes)] = &arena.members[..] {
            return Place { resource: self.resources[*operand], offset: bytes.start };
        }
        let start = Place { resource: self.scratch_buffer(arena.bytes()), offset: 0 };
        let mut inside = start;
        for (operand, range) in &arena.members {
            let (outside, bytes) =
                (Place { resource: self.resources[*operand], offset: range.start }, range.len());
            self.program.steps.push(Step::Copy { from: outside, to: inside, bytes });
            copies_back.extend(arena.written.contains(operand).then_some(Step::Copy {
                from: inside,
                to: outside,
                bytes,
            }));
            inside.offset += bytes;
        }
        start
    }
}
