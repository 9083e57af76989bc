//! Lists of entries or points as tables, and the few relational steps that all sparse ops are made of.
//!
//! Each step is some nests around a scan or a sort, so its cost follows the rows and never a dense size.

use crate::Result;
use crate::ir::{Action, Primitive, Source};
use crate::lower::Lowerer;
use crate::lower::array::{Array, Slice};
use crate::lower::build::Output;
use crate::lower::num::{Num, Parts};
use crate::scalar::ScalarType::{I32, I64};

/// Vectors of one length. A column may be missing.
#[derive(Clone)]
pub(in crate::lower) struct Table<'g> {
    pub rows: Num<'g>,
    pub columns: Vec<Option<Array<'g>>>,
}

/// A column of `I32`, and a number above all of them.
pub(super) type Key<'g> = (Array<'g>, Num<'g>);

impl<'g> std::ops::Index<usize> for Table<'g> {
    type Output = Array<'g>;

    fn index(&self, column: usize) -> &Array<'g> {
        self.columns[column].as_ref().expect("only columns that the table has are asked for")
    }
}

impl<'g> Array<'g> {
    /// Element `row` of a vector of integers, as an `index`.
    pub(super) fn row(&self, row: Num<'g>) -> Num<'g> {
        self.at(&[row]).to(I64)
    }

    /// The first place in `range` whose element is at least `key`, as an `I32`.
    pub(super) fn search(&self, key: Num<'g>, range: [Num<'g>; 2]) -> Num<'g> {
        self.graph.source(
            I32,
            Source::Search(self.planes[0]),
            &[key, range[0], range[1]].map(|arg| arg.to(I32)),
        )
    }

    /// [`Self::search`] over the whole vector.
    pub(super) fn rank_of(&self, key: Num<'g>) -> Num<'g> {
        self.search(key, [self.graph.index(0), self.len()])
    }

    /// In a vector of positions, the segment that `place` is in.
    pub(super) fn segment_of(&self, place: Num<'g>) -> Num<'g> {
        self.rank_of(place + 1) - 1
    }
}

/// Whether `row` is the first of a run in which all `keys` stay the same.
pub(super) fn starts_run<'g>(keys: &[Array<'g>], row: Num<'g>) -> Num<'g> {
    keys.iter().fold(row.to(I32).eq(0), |starts, key| {
        starts | key.at(&[row]).ne(key.get_or(&[row - 1], &key.zero())[0])
    })
}

impl<'g> Lowerer<'g> {
    /// A vector of `I32`.
    pub(super) fn column(
        &mut self,
        rows: Num<'g>,
        value: impl FnOnce(Num<'g>) -> Num<'g>,
    ) -> Result<Array<'g>> {
        self.generate(I32, &[rows], |at| value(at[0]).to(I32))
    }

    /// Prefix sums of `count(row)`, one more than there are rows, and their total.
    pub(super) fn scan(
        &mut self,
        rows: Num<'g>,
        count: impl FnOnce(Num<'g>) -> Num<'g>,
    ) -> Result<(Array<'g>, Num<'g>)> {
        let counts = self.column(rows, |row| count(row).unsigned_to(I32))?;
        self.counted(&counts)
    }

    /// [`Self::scan`] of a column.
    pub(super) fn counted(&mut self, counts: &Array<'g>) -> Result<(Array<'g>, Num<'g>)> {
        let sums = self.unwritten(I32, &[counts.len() + 1])?;
        self.primitive(Primitive::Scan, counts.len().like(0), std::slice::from_ref(counts), &[&sums]);
        let total = self.read(&sums, &[counts.len()])[0].unsigned_to(I64);
        Ok((sums, total))
    }

    pub(super) fn primitive(
        &mut self,
        kind: Primitive,
        bound: Num<'g>,
        inputs: &[Array<'g>],
        outputs: &[&Array<'g>],
    ) {
        let (inputs, outputs) =
            (inputs.iter().map(|input| input.planes[0]), outputs.iter().map(|output| output.planes[0]));
        self.push(Action::Primitive {
            kind,
            bound: bound.id,
            inputs: inputs.collect(),
            outputs: outputs.collect(),
        });
    }

    /// Positions for `segments` runs of the sorted `keys`.
    pub(super) fn positions_of(&mut self, keys: &Array<'g>, segments: Num<'g>) -> Result<Array<'g>> {
        self.column(segments + 1, |segment| keys.rank_of(segment))
    }

    /// The rows of `table` that `picks` lists.
    pub(super) fn picked(&mut self, table: &Table<'g>, picks: &Array<'g>) -> Result<Table<'g>> {
        let mut pick = |column: &Array<'g>| {
            self.generate(column.element, &picks.shape, |at| column.get(&[picks.at(at)]))
        };
        let columns = table.columns.iter().map(|column| column.as_ref().map(&mut pick).transpose());
        Ok(Table { rows: picks.len(), columns: columns.collect::<Result<_>>()? })
    }

    /// A stable sort by several keys: the first of them in order, and where each row came from.
    pub(super) fn sort(&mut self, keys: &[Key<'g>]) -> Result<Option<[Array<'g>; 2]>> {
        let mut so_far: Option<[Array; 2]> = None;
        for (key, bound) in keys.iter().rev() {
            let earlier = |row: Num<'g>| so_far.as_ref().map_or(row, |[_, order]| order.at(&[row]));
            let key = self.column(key.len(), |row| key.at(&[earlier(row)]))?;
            let (sorted, step) = (self.unwritten(I32, &key.shape)?, self.unwritten(I32, &key.shape)?);
            self.primitive(Primitive::Sort, *bound, std::slice::from_ref(&key), &[&sorted, &step]);
            so_far = Some([sorted, self.column(key.len(), |row| earlier(step.at(&[row])))?]);
        }
        Ok(so_far)
    }

    /// The numbers of the rows that pass `test`, and for each row how many before it do.
    pub(super) fn rows_where(
        &mut self,
        rows: Num<'g>,
        test: impl FnOnce(Num<'g>) -> Num<'g>,
    ) -> Result<[Array<'g>; 2]> {
        let (before, total) = self.scan(rows, test)?;
        let (picks, row) = (self.unwritten(I32, &[total])?, self.outer(&[rows])[0]);
        let (place, next) = (before.at(&[row]), before.at(&[row + 1]));
        Ok([
            self.emit_one(Output {
                condition: Some(place.ne(next)),
                ..Output::new(&picks, &[place], row.to(I32))
            }),
            before,
        ])
    }

    pub(super) fn filtered(
        &mut self,
        table: &Table<'g>,
        test: impl FnOnce(Num<'g>) -> Num<'g>,
    ) -> Result<Table<'g>> {
        let [picks, _] = self.rows_where(table.rows, test)?;
        self.picked(table, &picks)
    }

    /// The first row of each run of equal `keys`, and the runs' positions.
    pub(super) fn runs(&mut self, table: &Table<'g>, keys: &[Array<'g>]) -> Result<(Table<'g>, Array<'g>)> {
        let [firsts, _] = self.rows_where(table.rows, |row| starts_run(keys, row))?;
        let positions =
            self.column(firsts.len() + 1, |run| firsts.get_or(&[run], &[table.rows.to(I32)])[0])?;
        Ok((self.picked(table, &firsts)?, positions))
    }

    /// The rows of all `tables`, with the columns that they all have.
    pub(super) fn stacked(&mut self, tables: &[Table<'g>]) -> Result<Table<'g>> {
        let stack = |column: usize| {
            let parts: Option<Vec<Array>> =
                tables.iter().map(|table| table.columns[column].clone()).collect();
            parts.map(|parts| self.concatenate(&parts, 0)).transpose()
        };
        let rows = tables.iter().fold(tables[0].rows.like(0), |rows, table| rows + table.rows);
        Ok(Table { rows, columns: (0..tables[0].columns.len()).map(stack).collect::<Result<_>>()? })
    }

    /// Each row once for each number below `extent`, which goes in `column`.
    pub(super) fn crossed(&mut self, table: &Table<'g>, column: usize, extent: Num<'g>) -> Result<Table<'g>> {
        let (shape, rows) = ([table.rows, extent], table.rows * extent);
        let mut repeat = |old: &Array<'g>| {
            Ok(self.generate(old.element, &shape, |at| old.get(&at[..1]))?.reshaped(vec![rows]))
        };
        let mut columns = table
            .columns
            .iter()
            .map(|old| old.as_ref().map(&mut repeat).transpose())
            .collect::<Result<Vec<_>>>()?;
        columns[column] = Some(self.generate(I32, &shape, |at| at[1].to(I32))?.reshaped(vec![rows]));
        Ok(Table { rows, columns })
    }

    /// Each row of `left` beside each row of `right` that agrees with it in the `shared` columns. `right`
    /// is in order of those.
    pub(super) fn joined(
        &mut self,
        left: &Table<'g>,
        right: &Table<'g>,
        shared: &[usize],
    ) -> Result<Table<'g>> {
        let matches = |row: Num<'g>| {
            let all = [row.like(0), right.rows].map(|end| end.to(I32));
            shared.iter().fold(all, |range, &column| {
                [0, 1].map(|step| right[column].search(left[column].at(&[row]) + step, range))
            })
        };
        let starts = self.column(left.rows, |row| matches(row)[0])?;
        let (before, rows) = self.scan(left.rows, |row| matches(row)[1] - starts.at(&[row]))?;
        let row = self.outer(&[left.rows])[0];
        self.assert(before.at(&[row + 1]).ge(0), || "the product has more than 2^31 terms".into());
        self.emit([]);
        let from_left = self.column(rows, |row| before.segment_of(row))?;
        let from_right = self.column(rows, |row| {
            let source = [from_left.at(&[row])];
            starts.at(&source) + row.to(I32) - before.at(&source)
        })?;
        let (left, right) = (self.picked(left, &from_left)?, self.picked(right, &from_right)?);
        Ok(Table {
            rows,
            columns: left
                .columns
                .into_iter()
                .zip(right.columns)
                .map(|(left, right)| left.or(right))
                .collect(),
        })
    }

    /// Zeros of `shape`, with each element of the vector `values` at `place(row)`.
    pub(super) fn scattered(
        &mut self,
        values: &Array<'g>,
        shape: &[Num<'g>],
        place: impl FnOnce(Num<'g>) -> Vec<Num<'g>>,
    ) -> Result<Array<'g>> {
        let zeros = self.generate(values.element, shape, |_| values.zero())?;
        let row = self.outer(&values.shape);
        self.update(&zeros, &place(row[0]), values.get(&row))
    }

    /// The first `rows` of a vector.
    pub(super) fn prefix(&mut self, vector: &Array<'g>, rows: Num<'g>) -> Result<Array<'g>> {
        self.extract_slice(vector, &Slice::contiguous(vec![rows.like(0)], &[rows]))
    }
}

/// Whether any part of an element is not zero.
pub(super) fn is_nonzero<'g>(element: &Parts<'g>) -> Num<'g> {
    !element[0].graph.all(element.iter().map(|part| part.eq(0)))
}
