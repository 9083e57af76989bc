//! The structured ops that take a few passes row by row, where the general method sorts. All but a union
//! need a [`RowKernel`].

use super::generic::{Points, Problem, levels_over};
use super::storage::{Sparse, Stored};
use super::table::Table;
use crate::Result;
use crate::ir::Primitive;
use crate::kernel::{Keep, RowKernel};
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::Output;
use crate::lower::linalg::combination;
use crate::lower::num::Num;
use crate::lower::value::Value;
use crate::mlir::LevelCoordinate::{Block, InBlock, Whole};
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
    /// Whether loop `l` indexes an input other than `operand`.
    fn others_use(&self, operand: usize, l: usize) -> bool {
        (0..self.target).any(|other| other != operand && self.structured.maps[other].uses(l))
    }

    fn matrix(&self, operand: usize) -> Option<Matrix<'_, 'g>> {
        let (sparse, loops) = self.driver(operand)?;
        let (levels, (last, others)) = (levels_over(sparse, &loops), sparse.levels.split_last()?);
        let is_plain = others.iter().all(|level| level.coordinates.is_none())
            && levels.iter().all(|level| level.coordinate == Whole);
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
    /// The result, if the op is a merge, a product or a scatter of the `sets` that act.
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
            (&[&[a], &[b]] | &[&[a, b]], [left, right], Some(result))
                if (self.row_kernels || sets.len() == 2)
                    && !problem.is_reduction()
                    && left.loops == result.loops
                    && right.loops == result.loops =>
            {
                let mut keeps_all = self.acts(problem, &[a, b])?.is_surely(true);
                for present in &sets {
                    keeps_all &= self.acts(problem, present)?.is_surely(true);
                }
                let keep = if sets.len() == 1 { Keep::Both } else { Keep::Either };
                keeps_all
                    .then(|| self.merge(problem, keep, [(a, left), (b, right)], &result).map(Value::Sparse))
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
            (&[&[a]], [matrix], None) if problem.loops() <= 3 && self.sums_products(problem)? => {
                self.scatter_columns(problem, a, matrix)
            }
            (&[&[a]], [], None) if problem.loops() == 2 && self.sums_products(problem)? => {
                self.blocks_times_vector(problem, a)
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

    /// The positions and coordinates of two matrices merged, then the place that each of its entries
    /// has in either matrix, or -1.
    fn merge_rows(
        &mut self,
        keep: Keep,
        matrices: [&Matrix<'_, 'g>; 2],
        columns: Num<'g>,
    ) -> Result<[Array<'g>; 4]> {
        let (mut arrays, entries) = self.count_rows(RowKernel::CountMerge(keep), matrices, columns)?;
        let [coordinates, from_left, from_right] = self.unwritten_columns(entries)?;
        let outputs = [&coordinates, &from_left, &from_right];
        self.primitive(Primitive::Rows(RowKernel::Merge(keep)), columns, &arrays, &outputs);
        Ok([arrays.remove(4), coordinates, from_left, from_right])
    }

    /// [`Self::merge_rows`] for a union, with every entry finding its own place: it follows the entries of `left` that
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

    fn merge(
        &mut self,
        problem: &Problem<'_, 'g>,
        keep: Keep,
        [(a, left), (b, right)]: [(usize, &Matrix<'_, 'g>); 2],
        result: &Matrix<'_, 'g>,
    ) -> Result<Sparse<'g>> {
        let columns = problem.space.extents[result.loops[result.loops.len() - 1]];
        let [positions, coordinates, from_left, from_right] = match self.row_kernels {
            true => self.merge_rows(keep, [left, right], columns)?,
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

    /// What a sum of products multiplies `operand` by at `point`.
    fn other_factor(
        &mut self,
        problem: &Problem<'_, 'g>,
        operand: usize,
        point: &[Num<'g>],
    ) -> Result<Option<Num<'g>>> {
        let other = (0..problem.target).find(|&other| other != operand);
        let element = |other| {
            self.operand_element(&problem.space.operands[other], &problem.structured.maps[other], point)
        };
        Ok(other.map(element).transpose()?.map(|element| element[0]))
    }

    /// A sum over the rows of a matrix, into a result with an axis for its columns and at most one more.
    fn scatter_columns(
        &mut self,
        problem: &Problem<'_, 'g>,
        operand: usize,
        matrix: &Matrix<'_, 'g>,
    ) -> Result<Option<Value<'g>>> {
        let (Value::Array(start), &[row_loop, column_loop]) =
            (&problem.space.operands[problem.target], &matrix.loops[..])
        else {
            return Ok(None);
        };
        if problem.axes.len() + 1 < problem.loops()
            || problem.axes.contains(&row_loop)
            || problem.others_use(operand, column_loop)
        {
            return Ok(None);
        }
        let across = problem.axes.iter().find(|&&l| l != column_loop);
        let shape = |l: usize| {
            [problem.space.extents[l], across.map_or(self.graph.index(1), |&l| problem.space.extents[l])]
        };
        let (by_row, by_column) = (shape(row_loop), shape(column_loop));
        let spread = |at: &[Num<'g>], loops: &[usize]| {
            Vec::from_iter(loops.iter().map(|l| at[usize::from(Some(l) == across)]))
        };

        let at = self.outer(&by_row);
        let factor =
            self.other_factor(problem, operand, &spread(&at, &Vec::from_iter(0..problem.loops())))?;
        let factors = self.store(start.element, &by_row, &at, factor.unwrap_or(start.zero()[0].like(1)))?;
        let first = self.generate(start.element, &by_column, |at| start.at(&spread(at, &problem.axes)))?;
        let sums = self.unwritten(start.element, &by_column)?;
        let inputs =
            [matrix.positions, matrix.coordinates, &matrix.sparse.values, &factors, &first].map(Clone::clone);
        self.primitive(Primitive::Rows(RowKernel::Scatter), by_column[0], &inputs, &[&sums]);
        let at = self.outer(&by_column);
        Ok(Some(self.store(start.element, &start.shape, &spread(&at, &problem.axes), sums.at(&at))?.into()))
    }

    /// Rows of dense blocks times a vector. With the vector repeated down a block, each row of blocks is one
    /// segmented sum of whole blocks, whose own rows are added up last.
    fn blocks_times_vector(
        &mut self,
        problem: &Problem<'_, 'g>,
        operand: usize,
    ) -> Result<Option<Value<'g>>> {
        let (Some((sparse, loops)), Value::Array(start), &[row_loop]) =
            (problem.driver(operand), &problem.space.operands[problem.target], &problem.axes[..])
        else {
            return Ok(None);
        };
        let levels = Vec::from_iter(
            levels_over(sparse, &loops).iter().map(|level| (level.dimension == row_loop, level.coordinate)),
        );
        let (
            &[(true, Block(height)), (false, Block(width)), (true, InBlock(_)), (false, InBlock(_))],
            [top, Stored { places, positions: Some(positions), coordinates: Some(coordinates) }, inner @ ..],
        ) = (&levels[..], &sparse.levels[..])
        else {
            return Ok(None);
        };
        if inner.iter().chain([top]).any(|level| level.coordinates.is_some())
            || problem.others_use(operand, row_loop)
        {
            return Ok(None);
        }
        let [height, width] = [height, width].map(|side| self.graph.index(side));
        let (area, columns) = (height * width, sparse.encoding.levels[1].extent(&sparse.shape));

        let at = self.outer(&[columns, height, width]);
        let factor = self.other_factor(problem, operand, &[at[0] * width + at[2]; 2])?;
        let repeated = self.store(
            start.element,
            &[columns, height, width],
            &at,
            factor.unwrap_or(start.zero()[0].like(1)),
        )?;

        let ((row, block), inside) = (self.segment_loops(positions, *places), self.outer(&[area])[0]);
        let term = sparse.values.reshaped(vec![*places, area]).at(&[block, inside])
            * repeated.reshaped(vec![columns, area]).at(&[coordinates.at(&[block]), inside]);
        let sum = self.reduce(BinaryOp::Add, term);
        let sums = self.store(start.element, &[top.places, area], &[row, inside], sum)?;

        let (at, column) = (self.outer(&start.shape), self.inner(&[width])[0]);
        let sum = self.reduce(BinaryOp::Add, sums.reshaped(vec![start.len(), width]).at(&[at[0], column]));
        Ok(Some(self.store(start.element, &start.shape, &at, start.at(&at) + sum)?.into()))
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
