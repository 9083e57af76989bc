//! Structured ops with sparse operands or results.
//!
//! The body is first tried with each set of operands absent, to learn which sets can make it do anything.
//! The *points* where one of those sets is all there are listed from the operands' entries, by joins and
//! unions. They have a column for each loop that a sparse operand binds, then one for each operand whose
//! value is at hand; the other loops stay dense. The points are grouped by result element, and one
//! segmented reduction runs the body. A body that acts even on nothing gets its dense meaning.

use super::presence::entry;
use super::storage::{Sparse, levels_to_sort};
use super::table::Table;
use crate::ir::Source;
use crate::kernel::Step;
use crate::lower::Lowerer;
use crate::lower::array::{Array, Contents};
use crate::lower::linalg::{Reduction, Space, Structured};
use crate::lower::num::{Num, Parts};
use crate::lower::value::Value;
use crate::mlir::{AffineExpr, AffineMap, Level, LevelFormat};
use crate::scalar::BinaryOp;
use crate::scalar::ScalarType::{I32, I64};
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

pub(super) fn whole_levels(loops: &[usize]) -> Vec<Level> {
    loops.iter().map(|&l| Level::new(l, LevelFormat::Dense)).collect()
}

impl<'g> Problem<'_, 'g> {
    pub(super) fn loops(&self) -> usize {
        self.space.extents.len()
    }

    pub(super) fn sparse(&self, operand: usize) -> Option<&Sparse<'g>> {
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
    pub(super) fn bound(&self, points: &Points) -> (Vec<usize>, Vec<usize>) {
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
    pub(super) fn step(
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
    pub(super) fn bind_loops(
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

    pub(super) fn sort_points(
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
}
