//! Groups the points of a sparse op by result element, and runs its body over each group.

use std::ops::Range;

use super::generic::{Points, Problem, levels_over, whole_levels};
use super::storage::{Sparse, coordinate_along};
use super::table::Table;
use crate::Result;
use crate::lower::Lowerer;
use crate::lower::array::Array;
use crate::lower::build::Output;
use crate::lower::num::Num;
use crate::lower::value::Value;
use crate::scalar::ScalarType::{I1, I32, I64};

impl<'g> Lowerer<'g> {
    pub(super) fn dense_result(
        &mut self,
        problem: &Problem<'_, 'g>,
        mut points: Points<'g>,
    ) -> Result<Array<'g>> {
        let (kept, reduced) = problem.bound(&points);
        let mut point: Vec<Option<Num>> = vec![None; problem.loops()];
        let row = match (kept.is_empty(), reduced.is_empty()) {
            (true, _) => self.inner(&[points.table.rows])[0],
            (_, true) => self.outer(&[points.table.rows])[0],
            _ => self.group_by(problem, &mut points, &kept, &mut point)?,
        };
        let (at, value, _) = self.result_element_at(problem, &points, row, point)?;
        let Value::Array(destination) = &problem.space.operands[problem.target] else {
            crate::bail!(Invalid, "its `outs` must be tensors")
        };
        let runs_along = |(index, extent): (&Num, &Num)| {
            index
                .poly()
                .and_then(|index| index.as_loop())
                .is_some_and(|l| self.nest.loops[l].extent == extent.host_poly())
        };
        match at.iter().zip(&destination.shape).all(runs_along) {
            true => self.store(destination.element, &destination.shape, &at, value),
            false => self.update(destination, &at, value),
        }
    }

    /// Starts a nest with a segment for each value of the `kept` loops, and sets those in `point`. Gives the row.
    fn group_by(
        &mut self,
        problem: &Problem<'_, 'g>,
        points: &mut Points<'g>,
        kept: &[usize],
        point: &mut [Option<Num<'g>>],
    ) -> Result<Num<'g>> {
        let depth = points.order.iter().take_while(|level| kept.contains(&level.dimension)).count();
        let is_grouped =
            |end: usize| points.order[depth..end].iter().all(|level| !kept.contains(&level.dimension));
        let driver = points.driver.and_then(|operand| problem.driver(operand));
        if let Some((sparse, loops)) = driver.filter(|_| depth > 0 && points.order[depth - 1].unique) {
            let upper =
                sparse.levels.iter().rposition(|level| level.coordinates.is_some()).map_or(0, |l| l + 1);
            if is_grouped(points.order.len()) {
                return self.segments_of_levels(sparse, &loops, depth..sparse.levels.len(), point);
            } else if upper > depth && is_grouped(upper) {
                return self.segments_of_blocks(sparse, &loops, depth..upper, kept, point);
            }
        }
        self.sort_points(problem, points, &whole_levels(kept))?;
        let (table, shape): (_, Vec<Num>) =
            (&points.table, kept.iter().map(|&l| problem.space.extents[l]).collect());
        let places = self.column(table.rows, |row| {
            kept.iter()
                .zip(&shape)
                .fold(row.like(0).to(I32), |place, (&l, extent)| place * extent.to(I32) + table[l].at(&[row]))
        })?;
        let positions = self.positions_of(&places, self.graph.product(&shape))?;
        let (segment, row) = self.segment_loops(&positions, table.rows);
        let place = if kept.len() == 1 { segment } else { segment.to(I32) };
        kept.iter().enumerate().for_each(|(d, &l)| point[l] = Some(coordinate_along(d, &shape, place)));
        Ok(row)
    }

    /// Starts a nest with a segment for each place above the `reduced` levels, and sets the `loops` that
    /// index those in `point`. Gives the place in the last reduced level.
    fn segments_of_levels(
        &mut self,
        sparse: &Sparse<'g>,
        loops: &[usize],
        reduced: Range<usize>,
        point: &mut [Option<Num<'g>>],
    ) -> Result<Num<'g>> {
        let (segments, coordinates) = self.walk(sparse, reduced.start)?;
        let positions = self.column(segments + 1, |segment| {
            reduced.clone().fold(segment, |place, l| sparse.first_child(l, place))
        })?;
        let (segment, place) = self.segment_loops(&positions, sparse.levels[reduced.end - 1].places);
        loops.iter().zip(coordinates(segment)).for_each(|(&l, coordinate)| point[l] = coordinate);
        Ok(place)
    }

    /// [`Self::segments_of_levels`], with a plain loop for each of the dense levels below. Gives the entry.
    fn segments_of_blocks(
        &mut self,
        sparse: &Sparse<'g>,
        loops: &[usize],
        reduced: Range<usize>,
        kept: &[usize],
        point: &mut [Option<Num<'g>>],
    ) -> Result<Num<'g>> {
        let (_, corner) = self.walk(sparse, reduced.end)?;
        let mut place = self.segments_of_levels(sparse, loops, reduced.clone(), point)?;
        loops.iter().zip(corner(place)).for_each(|(&l, coordinate)| point[l] = point[l].or(coordinate));
        for level in &sparse.encoding.levels[reduced.end..] {
            let (l, extent) = (loops[level.dimension], level.extent(&sparse.shape));
            let key = if kept.contains(&l) { self.outer(&[extent]) } else { self.inner(&[extent]) }[0];
            point[l] = Some(point[l].map_or(level.part(key), |above| above.to(I64) + level.part(key)));
            place = place * extent + key;
        }
        Ok(place)
    }

    pub(super) fn sparse_result(
        &mut self,
        problem: &Problem<'_, 'g>,
        mut points: Points<'g>,
    ) -> Result<Sparse<'g>> {
        let Some(like) = problem.sparse(problem.target) else { unreachable!("the result is sparse") };
        let wanted = levels_over(like, &problem.axes);
        self.bind_loops(
            problem,
            &mut points,
            &wanted.iter().map(|level| level.dimension).collect::<Vec<_>>(),
        )?;
        self.sort_points(problem, &mut points, &wanted)?;
        let mut point: Vec<Option<Num>> = vec![None; problem.loops()];
        let (mut firsts, reduces_points) = (points.table.clone(), !problem.bound(&points).1.is_empty());
        let (place, row) = if reduces_points {
            let positions;
            (firsts, positions) = self.runs(
                &points.table,
                &problem.axes.iter().map(|&l| points.table[l].clone()).collect::<Vec<_>>(),
            )?;
            let (segment, row) = self.segment_loops(&positions, points.table.rows);
            problem.axes.iter().for_each(|&l| point[l] = Some(firsts[l].row(segment)));
            (segment, row)
        } else {
            let row = self.outer(&[firsts.rows])[0];
            (row, row)
        };
        let (_, value, is_there) = self.result_element_at(problem, &points, row, point)?;
        let (values, mask) =
            (self.unwritten(like.values.element, &[firsts.rows])?, self.unwritten(I1, &[firsts.rows])?);
        self.emit([Output::new(&values, &[place], value), Output::new(&mask, &[place], is_there)]);

        let driver = points
            .driver
            .and_then(|operand| problem.driver(operand))
            .filter(|_| is_there.is_surely(true) && !reduces_points);
        if let Some((sparse, _)) = driver.filter(|(sparse, loops)| levels_over(sparse, loops) == wanted) {
            return self.checked(Sparse {
                levels: sparse.levels.clone(),
                values,
                pending: None,
                ..like.clone()
            });
        }
        let columns = problem.axes.iter().map(|&l| firsts.columns[l].clone()).chain([Some(values)]).collect();
        let mut entries = Table { rows: firsts.rows, columns };
        if !is_there.is_surely(true) {
            entries = self.filtered(&entries, |row| mask.at(&[row]))?;
        }
        self.stored(&entries, &like.encoding.levels, &like.encoding, &like.shape)
    }
}
