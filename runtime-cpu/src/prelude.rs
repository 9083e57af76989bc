//! Work that a method needs done first, said as a nest of its own: tables, conversions and padding.

use std::cell::Cell;

use bytemuck::Pod;
use smallvec::SmallVec;
use tensel_core::Result;
use tensel_core::body::{Body, NodeId};
use tensel_core::kernel::{Access, Affine, Kernel, Nest, Operand, Source, Store, Usage, Work};

use crate::launch::{Launch, Method, Preparation};
use crate::memory::Buffer;
use crate::select;
use crate::team::Team;

/// A nest that reads a kernel's operands and writes one more.
pub struct Prelude {
    method: Box<dyn Method>,
    pub bytes: usize,
    /// Whether it gives the same result at every launch.
    pub is_constant: bool,
}

impl Prelude {
    /// Stores each of `values` at `address`, in consecutive arrays of `len` elements.
    pub fn new(
        preparation: &mut Preparation,
        extents: Vec<usize>,
        body: Body<Source>,
        values: &[NodeId],
        (address, len): (&Affine, usize),
    ) -> Result<Self> {
        let (ty, mut operands) = (body[values[0]].ty, preparation.kernel.operands.clone());
        let store = |(index, &value): (usize, &NodeId)| {
            let address = Affine { offset: address.offset + (index * len) as i64, ..address.clone() };
            Store::new(Access::plain(operands.len(), address), value)
        };
        let stores = values.iter().enumerate().map(store).collect();
        operands.push(Operand { ty, len: values.len() * len, usage: Usage::Write });
        let nest = Nest::elementwise(extents, body, stores).simplified(&operands);
        let is_constant = nest.body.sources().all(|(_, source)| match source {
            Source::Load(access) => preparation.is_constant(access.operand),
            other => matches!(other, Source::Index(_)),
        });
        let kernel = Kernel {
            operands,
            params: preparation.kernel.params.clone(),
            dynamic: false,
            work: Work::Nest(nest),
        };
        let method =
            select::method(&mut Preparation { kernel: &kernel, team: preparation.team, ..*preparation })?;
        Ok(Self { method, bytes: values.len() * len * ty.size(), is_constant })
    }

    pub fn run(&self, launch: &Launch, team: &mut Team, result: &Buffer) {
        let buffers: SmallVec<[&Buffer; 32]> = launch.buffers.iter().copied().chain([result]).collect();
        self.method.run(&Launch { buffers: &buffers, ..*launch }, team);
    }
}

/// The values of some nodes of a nest, at every point of the loops that change them.
pub struct Tables {
    /// What fills them at each launch, unless that was done once and for all.
    prelude: Option<Prelude>,
    buffer: Buffer,
    pub address: Affine,
    len: usize,
}

impl Tables {
    /// `nodes` are of one type. Loop `columns` is contiguous in each table, even if it changes none.
    pub fn new(preparation: &mut Preparation, nest: &Nest, nodes: &[NodeId], columns: usize) -> Result<Self> {
        let changes = |l: usize| {
            let varying = nest.varying(l..l + 1);
            nodes.iter().any(|node| varying[node.index()])
        };
        let mut address = Affine { offset: 0, steps: vec![0; nest.extents.len()] };
        let (mut extents, mut len) = (vec![1; nest.extents.len()], 1);
        for l in [columns].into_iter().chain((0..extents.len()).rev().filter(|&l| l != columns && changes(l)))
        {
            (extents[l], address.steps[l]) = (nest.extents[l], len as i64);
            len = (len * nest.extents[l]).next_multiple_of(16);
        }
        let prelude = Prelude::new(preparation, extents, nest.body.clone(), nodes, (&address, len))?;
        let buffer = Buffer::zeroed(prelude.bytes)?;
        if prelude.is_constant {
            preparation.with_constants(|launch, team| prelude.run(launch, team, &buffer))?;
        }
        Ok(Self { prelude: Some(prelude).filter(|prelude| !prelude.is_constant), buffer, address, len })
    }

    pub fn are_constant(&self) -> bool {
        self.prelude.is_none()
    }

    /// The elements of one table.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn refresh(&self, launch: &Launch, team: &mut Team) {
        if let Some(prelude) = &self.prelude {
            prelude.run(launch, team, &self.buffer);
        }
    }

    /// The values of the node with this index, from the table's element `at` on.
    #[inline]
    pub fn get<T: Pod>(&self, index: usize, at: usize) -> &[Cell<T>] {
        &self.buffer.cells()[index * self.len + at..]
    }
}
