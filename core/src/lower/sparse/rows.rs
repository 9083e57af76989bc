//! The structured ops that take a few passes row by row, where the general method sorts. All but a union
//! need a [`RowKernel`].

use super::generic::{Points, Problem, levels_over};
use super::storage::{Sparse, Stored};
use super::table::Table;
use crate::Result;
use crate::ir::Primitive;
use crate::kernel::RowKernel;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::Output;
use crate::lower::linalg::combination;
use crate::lower::num::Num;
use crate::lower::value::Value;
use crate::mlir::LevelCoordinate;
use crate::scalar::ScalarType::{F32, F64, I32};
use crate::scalar::{BinaryOp, Op};

/// An operand whose levels are dense but for the last, which has positions.
struct Matrix<'a, 'g> {
    sparse: &'a Sparse<'g>,
    /// The loop of each level.
    loops: Vec<usize>,
    positions: &'a Array<'g>,
    coordinates: &'a Array<'g>,
}

impl<'g> Problem<'_, 'g> {
    fn matrix(&self, operand: usize) -> Option<Matrix<'_, 'g>> {
        let (sparse, loops) = self.driver(operand)?;
        let (levels, (last, others)) = (levels_over(sparse, &loops), sparse.levels.split_last()?);
        let is_plain = others.iter().all(|level| level.coordinates.is_none())
            && levels.iter().all(|level| level.coordinate == LevelCoordinate::Whole);
        let loops = levels.iter().map(|level| level.dimension).collect();
        Some(Matrix {
            sparse,
            loops,
            positions: last.positions.as_ref().filter(|_| is_plain)?,
            coordinates: last.coordinates.as_ref()?,
        })
    }
}

impl<'g> Lowerer<'g> {
    /// The result, if the op is a union, a product or a scatter of the `sets` that act.
    pub(super) fn by_rows(
        &mut self,
        problem: &Problem<'_, 'g>,
        sets: &[Vec<usize>],
    ) -> Result<Option<Value<'g>>> {
        let sets: Vec<&[usize]> = sets.iter().map(Vec::as_slice).collect();
        let matrices: Vec<Matrix> =
            sets.concat().into_iter().map_while(|operand| problem.matrix(operand)).collect();
        let result = problem.matrix(problem.target).filter(|_| !problem.has_entries(problem.target));
        match (&sets[..], &matrices[..], result) {
            (&[&[a], &[b]], [left, right], Some(result))
                if !problem.is_reduction() && left.loops == result.loops && right.loops == result.loops =>
            {
                let mut is_whole_union = true;
                for present in [&[a][..], &[b], &[a, b]] {
                    is_whole_union &= self.acts(problem, present)?.is_surely(true);
                }
                is_whole_union
                    .then(|| self.union(problem, [(a, left), (b, right)], &result).map(Value::Sparse))
                    .transpose()
            }
            _ if !self.row_kernels => Ok(None),
            ([[0, 1]], [first, second], Some(result))
                if problem.loops() == 3 && self.sums_products(problem)? =>
            {
                let is_chain = |[left, right]: &[&Matrix; 2]| matches!((&left.loops[..], &right.loops[..]), (&[i, k], &[l, j]) if k == l && result.loops == [i, j]);
                let factors = [[first, second], [second, first]].into_iter().find(is_chain);
                factors.map(|factors| self.product(problem, factors, &result).map(Value::Sparse)).transpose()
            }
            (&[&[a]], [matrix], None)
                if problem.loops() == 2
                    && matrix.loops[1..] == problem.axes[..]
                    && self.sums_products(problem)? =>
            {
                self.scatter_columns(problem, a, matrix)
            }
            _ => Ok(None),
        }
    }

    /// Whether the body adds the product of all inputs, of which there are one or two, to its destination,
    /// and checks nothing.
    fn sums_products(&mut self, problem: &Problem<'_, 'g>) -> Result<bool> {
        let checks = self.function.failures.len();
        let (args, next, _) = self.try_body(problem, &[0, 1])?;
        let Some((BinaryOp::Add, term)) =
            combination(next[0], args[problem.target][0]).filter(|_| next.len() == 1)
        else {
            return Ok(false);
        };
        let mut factors = match term.as_apply() {
            Some((Op::Binary(BinaryOp::Mul), factors)) => factors.iter().map(|factor| factor.id).collect(),
            _ => vec![term.id],
        };
        factors.sort_unstable();
        let mut inputs: Vec<_> = args[..problem.target].iter().map(|arg| arg[0].id).collect();
        inputs.sort_unstable();
        Ok(factors == inputs
            && checks == self.function.failures.len()
            && matches!(next[0].ty(), F32 | F64 | I32))
    }

    /// Counts each row of the result of two matrices. Gives their arrays and its positions, and its entries.
    fn count_rows(
        &mut self,
        kind: RowKernel,
        [left, right]: [&Matrix<'_, 'g>; 2],
        columns: Num<'g>,
    ) -> Result<(Vec<Array<'g>>, Num<'g>)> {
        let mut arrays: Vec<Array> =
            [left.positions, left.coordinates, right.positions, right.coordinates].map(Clone::clone).into();
        let counts = self.unwritten(I32, &[left.positions.len() - 1])?;
        self.primitive(Primitive::Rows(kind), columns, &arrays, &[&counts]);
        let (positions, entries) = self.counted(&counts)?;
        arrays.push(positions);
        Ok((arrays, entries))
    }

    /// The positions and coordinates of the union of two matrices, then the place that each of its entries
    /// has in either matrix, or -1.
    fn merge_rows(&mut self, matrices: [&Matrix<'_, 'g>; 2], columns: Num<'g>) -> Result<[Array<'g>; 4]> {
        let (mut arrays, entries) = self.count_rows(RowKernel::CountUnion, matrices, columns)?;
        let [coordinates, from_left, from_right] = self.unwritten_columns(entries)?;
        let outputs = [&coordinates, &from_left, &from_right];
        self.primitive(Primitive::Rows(RowKernel::Union), columns, &arrays, &outputs);
        Ok([arrays.remove(4), coordinates, from_left, from_right])
    }

    /// [`Self::merge_rows`], with every entry finding its own place: it follows the entries of `left` that
    /// are before it, and those that only `right` has.
    fn merge_entries(&mut self, [left, right]: [&Matrix<'_, 'g>; 2]) -> Result<[Array<'g>; 4]> {
        let right_entries = right.coordinates.len();
        let [ranks, are_new] = self.unwritten_columns(right_entries)?;
        let entry = self.outer(&[right_entries])[0];
        let (rank, is_shared) = left.find(right, entry);
        let is_new = (!is_shared).unsigned_to(I32);
        self.emit([Output::new(&ranks, &[entry], rank), Output::new(&are_new, &[entry], is_new)]);
        let (new_before, new_entries) = self.counted(&are_new)?;
        let positions = self.column(left.positions.len(), |row| {
            left.positions.at(&[row]) + new_before.at(&[right.positions.at(&[row])])
        })?;

        let partly = self.unwritten_columns::<3>(left.coordinates.len() + new_entries)?;
        let entry = self.outer(&left.coordinates.shape)[0];
        let (rank, is_shared) = right.find(left, entry);
        let place = [entry.to(I32) + new_before.at(&[rank])];
        let values = [left.coordinates.at(&[entry]), entry.to(I32), is_shared.select(rank, -1)];
        self.emit(partly.iter().zip(values).map(|(column, value)| Output::new(column, &place, value)));

        let entry = self.outer(&[right_entries])[0];
        let place = [ranks.at(&[entry]) + new_before.at(&[entry])];
        let values = [right.coordinates.at(&[entry]), self.graph.constant(-1), entry.to(I32)];
        let mut outputs = Vec::new();
        for (column, value) in partly.iter().zip(values) {
            let condition = Some(are_new.at(&[entry]).ne(0));
            outputs.push(Output { condition, ..self.update_of(column, &place, value)? });
        }
        let [coordinates, from_left, from_right] = [0, 1, 2].map(|n| outputs[n].array.clone());
        self.emit(outputs);
        Ok([positions, coordinates, from_left, from_right])
    }

    fn unwritten_columns<const N: usize>(&mut self, rows: Num<'g>) -> Result<[Array<'g>; N]> {
        let columns = (0..N).map(|_| self.unwritten(I32, &[rows])).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|n| columns[n].clone()))
    }

    fn union(
        &mut self,
        problem: &Problem<'_, 'g>,
        [(a, left), (b, right)]: [(usize, &Matrix<'_, 'g>); 2],
        result: &Matrix<'_, 'g>,
    ) -> Result<Sparse<'g>> {
        let columns = problem.space.extents[result.loops[result.loops.len() - 1]];
        let [positions, coordinates, from_left, from_right] = match self.row_kernels {
            true => self.merge_rows([left, right], columns)?,
            false => self.merge_entries([left, right])?,
        };
        let rows = coordinates.len();
        let pattern = result.with_rows(&positions, coordinates, result.sparse.values.clone());

        let mut table = Table { rows, columns: vec![None; problem.loops() + problem.space.operands.len()] };
        problem
            .axes
            .iter()
            .zip(self.entries(&pattern)?.columns)
            .for_each(|(&l, column)| table.columns[l] = column);
        let points = Points { places: vec![(a, from_left), (b, from_right)], ..Points::new(table) };
        let row = self.outer(&[rows])[0];
        let (_, value, _) = self.result_element_at(problem, &points, row, vec![None; problem.loops()])?;
        let values = self.store(pattern.element(), &[rows], &[row], value)?;
        self.checked(Sparse { values, ..pattern })
    }

    fn product(
        &mut self,
        problem: &Problem<'_, 'g>,
        factors: [&Matrix<'_, 'g>; 2],
        result: &Matrix<'_, 'g>,
    ) -> Result<Sparse<'g>> {
        let columns = problem.space.extents[result.loops[1]];
        let (mut arrays, entries) = self.count_rows(RowKernel::CountProduct, factors, columns)?;
        arrays.extend(factors.map(|factor| factor.sparse.values.clone()));
        let (coordinates, values) =
            (self.unwritten(I32, &[entries])?, self.unwritten(result.sparse.element(), &[entries])?);
        self.primitive(Primitive::Rows(RowKernel::Product), columns, &arrays, &[&coordinates, &values]);
        self.checked(result.with_rows(&arrays[4], coordinates, values))
    }

    fn scatter_columns(
        &mut self,
        problem: &Problem<'_, 'g>,
        operand: usize,
        matrix: &Matrix<'_, 'g>,
    ) -> Result<Option<Value<'g>>> {
        let (Value::Array(start), &[row_loop, _]) =
            (&problem.space.operands[problem.target], &matrix.loops[..])
        else {
            return Ok(None);
        };
        let other = (0..problem.target).find(|&other| other != operand);
        if other.is_some_and(|other| problem.structured.maps[other].uses(problem.axes[0])) {
            return Ok(None);
        }
        let rows = [problem.space.extents[row_loop]];
        let row = self.outer(&rows)[0];
        let factor = match other {
            Some(other) => self.operand_element(
                &problem.space.operands[other],
                &problem.structured.maps[other],
                &[row; 2],
            )?[0],
            None => start.zero()[0].like(1),
        };
        let (factors, sums) =
            (self.store(start.element, &rows, &[row], factor)?, self.unwritten(start.element, &start.shape)?);
        let inputs =
            [matrix.positions, matrix.coordinates, &matrix.sparse.values, &factors, start].map(Clone::clone);
        self.primitive(Primitive::Rows(RowKernel::Scatter), start.len(), &inputs, &[&sums]);
        Ok(Some(sums.into()))
    }
}

impl<'g> Matrix<'_, 'g> {
    /// How many of its entries come before an entry of `other`, and whether the next is at the same point.
    fn find(&self, other: &Self, entry: Num<'g>) -> (Num<'g>, Num<'g>) {
        let (row, column) = (other.positions.segment_of(entry), other.coordinates.at(&[entry]));
        let [start, end] = [row, row + 1].map(|row| self.positions.at(&[row]));
        let rank = self.coordinates.search(column, [start, end]);
        (rank, rank.lt(end) & self.coordinates.at(&[rank]).eq(column))
    }

    /// A tensor like this one, with other rows.
    fn with_rows(&self, positions: &Array<'g>, coordinates: Array<'g>, values: Array<'g>) -> Sparse<'g> {
        let mut sparse = Sparse { values, pending: None, ..self.sparse.clone() };
        sparse.levels.pop();
        sparse.levels.push(Stored {
            places: coordinates.len(),
            positions: Some(positions.clone()),
            coordinates: Some(coordinates),
        });
        sparse
    }
}
