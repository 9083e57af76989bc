//! Structured ops with sparse operands or results.
//!
//! The body is first tried with each set of operands absent, to learn which sets can make it do anything.
//! The *points* where one of those sets is all there are listed from the operands' entries, by joins and
//! unions. They have a column for each loop that a sparse operand binds, then one for each operand whose
//! value is at hand; the other loops stay dense. The points are grouped by result element, and one
//! segmented reduction runs the body. A body that acts even on nothing gets its dense meaning.

use std::ops::Range;

use super::presence::entry;
use super::storage::{Sparse, coordinate_along, levels_to_sort};
use super::table::Table;
use crate::ir::Source;
use crate::kernel::Step;
use crate::lower::Lowerer;
use crate::lower::array::{Array, Contents};
use crate::lower::build::Output;
use crate::lower::linalg::{Reduction, Space, Structured};
use crate::lower::num::{Num, Parts};
use crate::lower::value::Value;
use crate::mlir::{AffineExpr, AffineMap, Level, LevelFormat};
use crate::scalar::BinaryOp;
use crate::scalar::ScalarType::{I1, I32, I64};
use crate::{Result, ensure};

/// With more sparse operands than this, their sets are not tried: any one is taken to be enough.
const MAX_TRIED: usize = 6;

/// One result of a structured op.
pub(super) struct Problem<'a, 'g> {
    pub structured: &'a Structured<'a, 'g>,
    pub space: &'a Space<'g>,
    /// The operand that is its destination.
    pub target: usize,
    /// The loop of each of the result's axes.
    pub axes: Vec<usize>,
}

pub(super) struct Points<'g> {
    pub table: Table<'g>,
    /// What the rows are in order of, as levels whose dimensions are loops.
    pub order: Vec<Level>,
    /// The operand whose entries the rows are, if there is one.
    pub driver: Option<usize>,
    /// For some operands, where each row's value is among theirs, or -1.
    pub places: Vec<(usize, Array<'g>)>,
}

impl<'g> Points<'g> {
    /// Rows in no known order.
    pub fn new(table: Table<'g>) -> Self {
        Self { table, order: Vec::new(), driver: None, places: Vec::new() }
    }
}

/// The loop of each axis, if `map` only picks distinct loops.
fn picked_loops(map: &AffineMap) -> Option<Vec<usize>> {
    let loops: Vec<usize> = map
        .results
        .iter()
        .map(|expr| if let AffineExpr::Input(l) = expr { Some(*l) } else { None })
        .collect::<Option<_>>()?;
    loops.iter().enumerate().all(|(d, l)| !loops[..d].contains(l)).then_some(loops)
}

pub(super) fn levels_over(sparse: &Sparse, loops: &[usize]) -> Vec<Level> {
    sparse.encoding.levels.iter().map(|level| Level { dimension: loops[level.dimension], ..*level }).collect()
}

fn whole_levels(loops: &[usize]) -> Vec<Level> {
    loops.iter().map(|&l| Level::new(l, LevelFormat::Dense)).collect()
}

impl<'g> Problem<'_, 'g> {
    pub(super) fn loops(&self) -> usize {
        self.space.extents.len()
    }

    fn sparse(&self, operand: usize) -> Option<&Sparse<'g>> {
        if let Value::Sparse(sparse) = &self.space.operands[operand] { Some(sparse) } else { None }
    }

    /// The operand and the loop of each of its axes, if its entries can list points.
    pub(super) fn driver(&self, operand: usize) -> Option<(&Sparse<'g>, Vec<usize>)> {
        Some((self.sparse(operand)?, picked_loops(&self.structured.maps[operand])?))
    }

    /// Whether the operand is sparse, and not known to be empty.
    pub(super) fn has_entries(&self, operand: usize) -> bool {
        self.sparse(operand).is_some_and(|sparse| !matches!(sparse.values.contents, Contents::Undefined))
    }

    pub(super) fn is_reduction(&self) -> bool {
        self.axes.len() < self.loops()
    }

    /// The loops that `points` binds: those that index the result, and the others.
    fn bound(&self, points: &Points) -> (Vec<usize>, Vec<usize>) {
        let is_bound = |l: &usize| points.table.columns[*l].is_some();
        (
            self.axes.iter().copied().filter(is_bound).collect(),
            (0..self.loops()).filter(|l| is_bound(l) && !self.axes.contains(l)).collect(),
        )
    }
}

impl<'g> Lowerer<'g> {
    /// The result for destination number `output`.
    pub(in crate::lower) fn sparse_structured(
        &mut self,
        structured: &Structured<'_, 'g>,
        space: &Space<'g>,
        output: usize,
    ) -> Result<Value<'g>> {
        let target = space.inputs + output;
        let is_sparse = matches!(space.operands[target], Value::Sparse(_));
        let axes = picked_loops(&structured.maps[target]);
        ensure!(
            axes.is_some() || !is_sparse,
            Unsupported,
            "a sparse result must be indexed by distinct loops"
        );
        ensure!(
            space.operands.len() == target + 1 && output == 0 || !is_sparse,
            Unsupported,
            "a sparse result beside other results is not supported"
        );
        if let Some(axes) = axes.filter(|axes| {
            is_sparse || (axes.len() < space.extents.len() && space.operands.len() == space.inputs + 1)
        }) {
            let problem = &Problem { structured, space, target, axes };
            let sets = self.acting_sets(problem)?;
            if is_sparse
                || sets.iter().all(|set| set.iter().any(|&operand| problem.driver(operand).is_some()))
            {
                if let Some(result) = self.by_rows(problem, &sets)? {
                    return Ok(result);
                }
                self.origin.is_analysis = true;
                let points = self.points(problem, &sets)?;
                return if is_sparse {
                    self.sparse_result(problem, points).map(Value::Sparse)
                } else {
                    self.dense_result(problem, points).map(Value::Array)
                };
            }
        }
        Ok(self.dense_nest(structured, space, &[output])?.remove(0).into())
    }

    /// The least sets of sparse operands whose presence can make the body do something.
    fn acting_sets(&mut self, problem: &Problem<'_, 'g>) -> Result<Vec<Vec<usize>>> {
        let operands: Vec<usize> =
            (0..=problem.target).filter(|&operand| problem.has_entries(operand)).collect();
        let mut sets: Vec<Vec<usize>> = Vec::new();
        if operands.len() > MAX_TRIED {
            return Ok(if !self.acts(problem, &[])?.is_surely(false) {
                vec![Vec::new()]
            } else {
                operands.into_iter().map(|operand| vec![operand]).collect()
            });
        }
        for members in 0..1_usize << operands.len() {
            let set: Vec<usize> =
                (0..operands.len()).filter(|bit| members >> bit & 1 == 1).map(|bit| operands[bit]).collect();
            if !sets.iter().any(|smaller| smaller.iter().all(|operand| set.contains(operand)))
                && !self.acts(problem, &set)?.is_surely(false)
            {
                sets.push(set);
            }
        }
        Ok(sets)
    }

    /// Whether the body can do anything where, of the sparse operands, only `present` are there.
    pub(super) fn acts(&mut self, problem: &Problem<'_, 'g>, present: &[usize]) -> Result<Num<'g>> {
        let keeps_entry = problem.is_reduction() && present.contains(&problem.target);
        Ok(self.try_body(problem, present)?.2 | self.graph.constant(keeps_entry))
    }

    /// Runs the body on unknowns. Gives its arguments, what it yields, and whether that is there.
    pub(super) fn try_body(
        &mut self,
        problem: &Problem<'_, 'g>,
        present: &[usize],
    ) -> Result<(Vec<Parts<'g>>, Parts<'g>, Num<'g>)> {
        let (graph, mut unknowns) = (self.graph, 0..);
        let mut unknown = |ty| graph.source(ty, Source::Folded(unknowns.next().unwrap_or_default()), &[]);
        let point: Vec<Num> = (0..problem.loops()).map(|_| unknown(I64)).collect();
        let mut args = Vec::new();
        for (operand, ty) in self.types(&problem.structured.op.operands).iter().enumerate() {
            let value: Parts = self.zero(ty.element()?)?.iter().map(|part| unknown(part.ty())).collect();
            args.push(if problem.sparse(operand).is_some() {
                entry(graph.constant(present.contains(&operand)), &value)
            } else {
                value
            });
        }
        let (_, next, acts) = self.step(problem, &point, &mut args)?;
        self.nest = Default::default();
        Ok((args, next, acts))
    }

    /// Runs the body at one point. Gives the reduction, what the body yields, and whether that is there.
    fn step(
        &mut self,
        problem: &Problem<'_, 'g>,
        point: &[Num<'g>],
        args: &mut [Parts<'g>],
    ) -> Result<(Reduction<'g>, Parts<'g>, Num<'g>)> {
        let (reduction, mut yields) =
            self.run_step(problem.structured, point, args, problem.target, problem.is_reduction())?;
        let next = yields.remove(0);
        let acts = if problem.is_reduction() {
            self.takes_in(&next, &args[problem.target])
        } else {
            self.presence(&next)
        };
        Ok((reduction, next, acts))
    }

    /// The result's element at `point`, whose bound loops are at `row` of the points, and whether it is there.
    pub(super) fn result_element_at(
        &mut self,
        problem: &Problem<'_, 'g>,
        Points { table, places, .. }: &Points<'g>,
        row: Num<'g>,
        mut point: Vec<Option<Num<'g>>>,
    ) -> Result<(Vec<Num<'g>>, Parts<'g>, Num<'g>)> {
        self.origin.is_analysis = false;
        let Problem { structured, space, target, .. } = *problem;
        for (l, index) in point.iter_mut().enumerate().filter(|(_, index)| index.is_none()) {
            *index = Some(match &table.columns[l] {
                Some(column) => column.row(row),
                None if problem.axes.contains(&l) => self.outer(&[space.extents[l]])[0],
                None => self.inner(&[space.extents[l]])[0],
            });
        }
        let point: Vec<Num> = point.into_iter().flatten().map(|index| index.to(I64)).collect();
        let has_segments = self.nest.segments.is_some();
        let mut args = Vec::new();
        for (operand, (value, map)) in space.operands.iter().zip(&structured.maps).enumerate() {
            args.push(
                match table.columns[problem.loops() + operand]
                    .as_ref()
                    .filter(|_| operand != target || !has_segments)
                {
                    Some(values) => entry(self.graph.constant(true), &values.get(&[row])),
                    None => self.operand_element(value, map, &point)?,
                },
            );
        }
        for (operand, place) in places.iter().map(|(operand, places)| (*operand, places.at(&[row]))) {
            args[operand] = problem
                .sparse(operand)
                .map(|sparse| entry(place.ge(0), &sparse.values.get(&[place.max(0)])))
                .unwrap_or_default();
        }
        self.destination_presence.clear();
        let had_entry = self.presence(&args[target]);
        let (mut reduction, next, acts) = self.step(problem, &point, &mut args)?;
        let value = reduction.finish(self, &[next], &[0]).remove(0);
        // A segment, like a dense loop over a whole axis, has at least one point.
        let is_there =
            match problem.is_reduction() && problem.sparse(target).is_some() && !acts.is_surely(true) {
                true => had_entry | self.fold(acts.like(0), Step::Combine(BinaryOp::Or), acts),
                false => acts,
            };
        Ok((problem.axes.iter().map(|&l| point[l]).collect(), value, is_there))
    }

    fn points(&mut self, problem: &Problem<'_, 'g>, sets: &[Vec<usize>]) -> Result<Points<'g>> {
        let mut parts = sets.iter().map(|set| self.points_of(problem, set)).collect::<Result<Vec<_>>>()?;
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let is_bound =
            |l: &usize| parts.is_empty() || parts.iter().any(|part| part.table.columns[*l].is_some());
        let target_order = problem
            .sparse(problem.target)
            .map_or(whole_levels(&problem.axes), |sparse| levels_over(sparse, &problem.axes));
        let mut loops: Vec<usize> = Vec::new();
        for l in target_order.iter().map(|level| level.dimension).chain(0..problem.loops()).filter(is_bound) {
            loops.extend((!loops.contains(&l)).then_some(l));
        }
        let mut tables = Vec::new();
        for mut part in parts {
            self.bind_loops(problem, &mut part, &loops)?;
            part.table.columns[problem.loops()..].fill(None);
            tables.push(part.table);
        }
        if tables.is_empty() {
            let mut none = self.no_entries(I32.into(), problem.loops())?;
            none.columns.splice(problem.loops().., vec![None; problem.space.operands.len()]);
            return Ok(Points { order: target_order, ..Points::new(none) });
        }
        let mut all = Points::new(self.stacked(&tables)?);
        self.sort_points(problem, &mut all, &whole_levels(&loops))?;
        let keys: Vec<Array> = loops.iter().map(|&l| all.table[l].clone()).collect();
        Ok(Points { table: self.runs(&all.table, &keys)?.0, ..all })
    }

    /// Points that include all those where every operand in `set` is there.
    fn points_of(&mut self, problem: &Problem<'_, 'g>, set: &[usize]) -> Result<Points<'g>> {
        let width = problem.loops() + problem.space.operands.len();
        let mut drivers: Vec<_> =
            set.iter().filter_map(|&operand| Some((operand, problem.driver(operand)?))).collect();
        drivers.sort_by_key(|(_, (sparse, loops))| {
            (sparse.arrays().next().is_none(), std::cmp::Reverse(loops.len()))
        });
        let mut found: Option<Points> = None;
        for (operand, (sparse, loops)) in drivers {
            let is_bound =
                |l: &usize| found.as_ref().is_some_and(|points| points.table.columns[*l].is_some());
            let order = levels_over(sparse, &loops);
            let mut shared: Vec<usize> = order.iter().map(|level| level.dimension).filter(is_bound).collect();
            shared = shared
                .iter()
                .enumerate()
                .filter(|(place, l)| !shared[..*place].contains(l))
                .map(|(_, &l)| l)
                .collect();
            if found.is_some() && shared.len() == loops.len() {
                continue;
            }
            let (entries, mut columns) = (self.entries(sparse)?, vec![None; width]);
            loops
                .iter()
                .copied()
                .chain([problem.loops() + operand])
                .zip(entries.columns)
                .for_each(|(place, column)| columns[place] = column);
            let mut own =
                Points { order, driver: Some(operand), ..Points::new(Table { rows: entries.rows, columns }) };
            if let Some(earlier) = found {
                self.sort_points(problem, &mut own, &whole_levels(&shared))?;
                let order = earlier
                    .order
                    .into_iter()
                    .chain(own.order.into_iter().filter(|level| !shared.contains(&level.dimension)))
                    .collect();
                own = Points { order, ..Points::new(self.joined(&earlier.table, &own.table, &shared)?) };
            }
            found = Some(own);
        }
        Ok(found.unwrap_or(Points::new(Table { rows: self.graph.index(1), columns: vec![None; width] })))
    }

    /// Lists each point once for each trip of those of `loops` that it does not bind yet.
    fn bind_loops(
        &mut self,
        problem: &Problem<'_, 'g>,
        points: &mut Points<'g>,
        loops: &[usize],
    ) -> Result<()> {
        for &l in loops {
            if points.table.columns[l].is_none() {
                points.table = self.crossed(&points.table, l, problem.space.extents[l])?;
                points.order.extend(whole_levels(&[l]));
                points.driver = None;
            }
        }
        Ok(())
    }

    fn sort_points(
        &mut self,
        problem: &Problem<'_, 'g>,
        points: &mut Points<'g>,
        wanted: &[Level],
    ) -> Result<()> {
        let first = &wanted[..levels_to_sort(wanted, &points.order)];
        if !first.is_empty() {
            points.table = self.sorted_by_levels(&points.table, first, &problem.space.extents)?;
            points.order.retain(|old| {
                !first
                    .iter()
                    .any(|level| (level.dimension, level.coordinate) == (old.dimension, old.coordinate))
            });
            points.order.splice(..0, first.iter().copied());
            points.driver = None;
        }
        Ok(())
    }

    fn dense_result(&mut self, problem: &Problem<'_, 'g>, mut points: Points<'g>) -> Result<Array<'g>> {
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

    fn sparse_result(&mut self, problem: &Problem<'_, 'g>, mut points: Points<'g>) -> Result<Sparse<'g>> {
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
