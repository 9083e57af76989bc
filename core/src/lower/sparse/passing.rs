//! How a sparse tensor crosses calls and control flow, and collects the entries that loops insert.

use std::sync::Arc;

use super::storage::{Sparse, Stored};
use super::table::Table;
use crate::Result;
use crate::ir;
use crate::lower::Lowerer;
use crate::lower::array::{Array, Slice};
use crate::lower::num::{Num, Parts};
use crate::lower::value::{Value, one};
use crate::mlir::{Element, Encoding, Shaped, Type};
use crate::scalar::ScalarType::{I32, I64};

impl<'g> Lowerer<'g> {
    /// A vector whose length is a new variable.
    fn fresh_vector(&mut self, element: Element) -> Result<Array<'g>> {
        self.unwritten(element, &[self.graph.variable(I64)])
    }

    /// A sparse tensor for control flow or a call to set. Only control flow carries insertions.
    pub(in crate::lower) fn fresh_sparse(
        &mut self,
        element: Element,
        encoding: &Arc<Encoding>,
        shape: Vec<Num<'g>>,
        with_insertions: bool,
    ) -> Result<Sparse<'g>> {
        let (mut levels, mut places) = (Vec::new(), self.graph.index(1));
        for level in &encoding.levels {
            let mut array = |has: bool| has.then(|| self.fresh_vector(I32.into())).transpose();
            let (positions, coordinates) =
                (array(level.format.has_positions())?, array(level.format.has_coordinates())?);
            // Most lengths follow from the shape, and saying so lets the optimizer see it.
            let positions = positions.map(|positions| positions.reshaped(vec![places + 1]));
            places = coordinates
                .as_ref()
                .filter(|_| positions.is_some())
                .map_or(places * level.fanout(&shape), Array::len);
            levels.push(Stored {
                positions,
                coordinates: coordinates.map(|coordinates| coordinates.reshaped(vec![places])),
                places,
            });
        }
        let (values, mut pending) = (self.fresh_vector(element)?.reshaped(vec![places]), None);
        if with_insertions {
            let columns = std::iter::repeat_n(I32.into(), shape.len())
                .chain([element])
                .map(|element| self.fresh_vector(element).map(Some));
            pending =
                Some(Table { columns: columns.collect::<Result<_>>()?, rows: self.graph.variable(I64) });
        }
        Ok(Sparse { encoding: Arc::clone(encoding), shape, levels, values, pending })
    }

    /// The length of each of its vectors, and then their tensors.
    pub(in crate::lower) fn flatten_sparse(
        &mut self,
        sparse: &Sparse<'g>,
        with_insertions: bool,
    ) -> Result<Vec<ir::Value>> {
        let (mut vectors, mut parts): (Vec<Array>, _) =
            (sparse.arrays().chain([&sparse.values]).cloned().collect(), Vec::new());
        if with_insertions {
            let pending = self.insertions(sparse)?;
            parts.push(ir::Value::Scalar(pending.rows.id));
            vectors.extend(pending.columns.into_iter().flatten());
        }
        parts.extend(
            vectors
                .iter()
                .map(|vector| ir::Value::Scalar(self.graph.of_poly(&self.function[vector.planes[0]].len).id)),
        );
        parts.extend(vectors.iter().flat_map(|vector| &vector.planes).map(|&plane| ir::Value::Tensor(plane)));
        Ok(parts)
    }

    fn insertions(&mut self, sparse: &Sparse<'g>) -> Result<Table<'g>> {
        sparse.pending.clone().map_or_else(|| self.no_entries(sparse.element(), sparse.shape.len()), Ok)
    }

    /// `tensor.extract`: a search, which the host has a kernel do.
    pub(in crate::lower) fn extract_entry(
        &mut self,
        sparse: &Sparse<'g>,
        at: &[Num<'g>],
    ) -> Result<Parts<'g>> {
        self.assert_contains(&sparse.values.reshaped(sparse.shape.clone()), at)?;
        // Not marked, since a body cannot iterate over it.
        let element: Parts = sparse
            .locate(at)
            .iter()
            .filter_map(|part| part.as_entry())
            .map(|[present, value, zero]| present.select(value, zero))
            .collect();
        if self.predicate.is_some() {
            return Ok(element);
        }
        let found = self.store(sparse.element(), &[], &[], element)?;
        Ok(self.read(&found, &[]))
    }

    /// `tensor.insert`: the host adds the entry to a list, which doubles when it is full.
    pub(in crate::lower) fn insert_entry(
        &mut self,
        sparse: Sparse<'g>,
        at: &[Num<'g>],
        value: &[Num<'g>],
    ) -> Result<Sparse<'g>> {
        self.assert_contains(&sparse.values.reshaped(sparse.shape.clone()), at)?;
        let Table { rows, columns } = self.insertions(&sparse)?;
        let items = at.iter().map(|index| vec![index.to(I32)]).chain([value.into()]);
        let mut grown = Vec::new();
        for (column, item) in columns.into_iter().flatten().zip(items) {
            let ty = Type::Tensor(Arc::new(Shaped {
                shape: Some(vec![None]),
                element: column.element,
                encoding: None,
            }));
            let roomy = self.branch(rows.lt(column.len()), &[ty], |this, arm| match arm {
                0 => one(column.clone()),
                _ => {
                    let larger = this.empty(column.element, &[rows * 2 + 16])?;
                    one(this.insert_slice(
                        &larger,
                        &Slice::contiguous(vec![rows.like(0)], &column.shape),
                        &column,
                    )?)
                }
            })?;
            let [Value::Array(roomy)] = &roomy[..] else { unreachable!("the branch gives one vector") };
            grown.push(Some(self.insert(roomy, &[rows], &item)?));
        }
        Ok(Sparse { pending: Some(Table { rows: rows + 1, columns: grown }), ..sparse })
    }

    /// `sparse_tensor.load`: stores the inserted entries beside those that were there.
    pub(super) fn finish_insertions(&mut self, sparse: Sparse<'g>) -> Result<Sparse<'g>> {
        let Some(Table { rows, columns }) = &sparse.pending else { return Ok(sparse) };
        let columns = columns
            .iter()
            .flatten()
            .map(|column| self.prefix(column, *rows).map(Some))
            .collect::<Result<_>>()?;
        let tables = [self.entries(&sparse)?, Table { rows: *rows, columns }];
        let entries = self.stacked(&tables)?;
        self.summed(&entries, &sparse.encoding, &sparse.shape)
    }
}
