//! Points of a nest, and linear functions of them, as a shader knows them.

use tensel_core::body::NodeId;
use tensel_core::kernel::Affine;

use super::Shader;
use super::uniforms::as_data;

/// The index `number * tile + within` of one loop.
#[derive(Clone, Debug)]
pub(crate) struct Coordinate {
    /// The `u32` that numbers the tile, unless there is only one.
    pub number: Option<String>,
    /// A bound on that number.
    pub tiles: usize,
    pub tile: usize,
    pub within: usize,
}

/// One point of a nest. It may lie past the end of a loop: it then loads harmless values.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub coordinates: Vec<Coordinate>,
    /// What must hold for the point to count, besides its coordinates being within their loops.
    pub conditions: Vec<String>,
    /// The nodes whose values the method has supplied.
    pub known: Vec<(NodeId, String)>,
}

/// `offset + Σ factor * name`, over `u32` names that each lie in `0..bound`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Linear {
    pub terms: Vec<Term>,
    pub offset: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Term {
    pub name: String,
    pub factor: i64,
    pub bound: usize,
}

impl Point {
    /// The point where all `loops` loops are at 0.
    pub fn origin(loops: usize) -> Self {
        let start = Coordinate { number: None, tiles: 1, tile: 1, within: 0 };
        Self { coordinates: vec![start; loops], conditions: Vec::new(), known: Vec::new() }
    }

    /// Puts loop `l` at the start of tile `number` out of `tiles`.
    pub fn place(&mut self, l: usize, number: &str, tiles: usize, tile: usize) {
        self.coordinates[l] =
            Coordinate { number: (tiles > 1).then(|| number.into()), tiles, tile, within: 0 };
    }

    /// Every point of the tile that starts here and extends along `loops`, in row-major order.
    pub fn spread(&self, loops: impl IntoIterator<Item = usize>) -> Vec<Self> {
        loops.into_iter().fold(vec![self.clone()], |points, l| {
            let step = |point: &Self, within| {
                let mut point = point.clone();
                point.coordinates[l].within = within;
                point
            };
            let tile = self.coordinates[l].tile;
            points.iter().flat_map(|point| (0..tile).map(|within| step(point, within))).collect()
        })
    }

    /// This point, moved along `loops` to where `other` is and subject to its conditions too.
    pub fn joined(&self, other: &Self, loops: impl IntoIterator<Item = usize>) -> Self {
        let mut point = self.clone();
        loops.into_iter().for_each(|l| point.coordinates[l] = other.coordinates[l].clone());
        point.conditions.extend_from_slice(&other.conditions);
        point
    }

    pub(super) fn linear(&self, affine: &Affine) -> Linear {
        let mut linear = Linear { terms: Vec::new(), offset: affine.offset };
        for l in affine.loops() {
            let (Coordinate { number, tiles, tile, within }, step) = (&self.coordinates[l], affine.steps[l]);
            linear.offset += step * *within as i64;
            let term =
                |name: &String| Term { name: name.clone(), factor: step * *tile as i64, bound: *tiles };
            linear.terms.extend(number.as_ref().map(term));
        }
        linear
    }

    /// How many neighbouring addresses the points of this one's tile span, with only small gaps.
    pub(super) fn run(&self, address: &Affine) -> usize {
        let mut moves: Vec<(usize, usize)> = address
            .loops()
            .map(|l| (address.steps[l].unsigned_abs() as usize, self.coordinates[l].tile))
            .collect();
        moves.sort_unstable();
        moves
            .into_iter()
            .fold(1, |run, (step, tile)| if step <= 2 * run { run + step * (tile - 1) } else { run })
    }
}

impl Linear {
    /// The least and greatest values.
    pub fn range(&self) -> (i64, i64) {
        let (steps, extents): (Vec<i64>, Vec<usize>) =
            self.terms.iter().map(|term| (term.factor, term.bound)).unzip();
        Affine { offset: self.offset, steps }.range(&extents)
    }

    /// The greatest power of two, up to `most`, that divides every term.
    pub fn alignment(&self, most: usize) -> usize {
        1 << self.terms.iter().fold(most as i64, |bits, term| bits | term.factor).trailing_zeros()
    }

    /// The quotient and remainder by a number that divides every term.
    pub fn divided(&self, divisor: usize) -> (Self, usize) {
        let divisor = divisor as i64;
        let terms =
            self.terms.iter().map(|term| Term { factor: term.factor / divisor, ..term.clone() }).collect();
        (Self { terms, offset: self.offset.div_euclid(divisor) }, self.offset.rem_euclid(divisor) as usize)
    }
}

impl Shader<'_> {
    /// The digits of `number` in a mixed radix, most significant first. It is below their product.
    pub fn digits(&mut self, number: &str, radices: &[usize]) -> Vec<String> {
        self.digits_by(number, radices, self.kernel.dynamic)
    }

    /// [`Self::digits`] for radices that are part of the shader's text even if the kernel is dynamic.
    pub fn fixed_digits(&mut self, number: &str, radices: &[usize]) -> Vec<String> {
        self.digits_by(number, radices, false)
    }

    fn digits_by(&mut self, number: &str, radices: &[usize], are_data: bool) -> Vec<String> {
        let mut rest = number.to_owned();
        let mut digits = vec!["0u".to_owned(); radices.len()];
        for (place, &radix) in radices.iter().enumerate().rev().filter(|(_, radix)| **radix > 1) {
            if radices[..place].iter().all(|&radix| radix == 1) {
                digits[place] = rest;
                break;
            }
            [digits[place], rest] = match are_data {
                true => self.remainder_and_quotient(&rest, radix as u32),
                false => ['%', '/'].map(|op| self.bind("n", format!("{rest} {op} {radix}u"))),
            };
        }
        digits
    }

    /// Divides by a number above 1 that is data. GPUs have no instruction for that, so it multiplies.
    pub(super) fn remainder_and_quotient(&mut self, dividend: &str, divisor: u32) -> [String; 2] {
        let (shift, wide) = ((divisor - 1).ilog2(), u64::from(divisor));
        let reciprocal = (((2 << shift) - wide) << 32) / wide + 1;
        let [divisor, reciprocal, shift] = [divisor, reciprocal as u32, shift].map(as_data);
        let quotient = self.bind("n", format!("u32_div_by_reciprocal({dividend}, {reciprocal}, {shift})"));
        [self.bind("n", format!("{dividend} - {quotient} * {divisor}")), quotient]
    }

    /// The start of tile `number`, where `loops` are cut into tiles of `tile[l]` points in row-major order.
    pub fn tile_at(&mut self, number: &str, loops: &[usize], extents: &[usize], tile: &[usize]) -> Point {
        let counts: Vec<usize> = loops.iter().map(|&l| extents[l].div_ceil(tile[l])).collect();
        let mut point = Point::origin(extents.len());
        for ((&l, digit), &tiles) in loops.iter().zip(self.digits(number, &counts)).zip(&counts) {
            point.place(l, &digit, tiles, tile[l]);
        }
        point
    }

    /// Keeps `number`, which is below `bound`, below `count`. Gives it, and the condition that it was so.
    pub fn clamp(&mut self, number: &str, bound: usize, count: usize) -> (String, Option<String>) {
        if !self.checks(bound > count) {
            return (number.into(), None);
        }
        let last = self.number(count - 1);
        (
            self.bind("n", format!("min({number}, {last})")),
            Some(self.bind("ok", format!("{number} <= {last}"))),
        )
    }

    /// The conditions under which `point` counts, in loops of the given extents.
    pub fn validity(&mut self, point: &Point, extents: &[usize]) -> Vec<String> {
        let mut conditions = point.conditions.clone();
        for (Coordinate { number, tiles, tile, within }, extent) in point.coordinates.iter().zip(extents) {
            let reached = extent.saturating_sub(*within).div_ceil(*tile);
            if (number.is_some() || reached == 0) && self.checks(reached < *tiles) {
                let (number, reached) = (number.as_deref().unwrap_or("0u"), self.number(reached));
                conditions.push(self.bind("ok", format!("{number} < {reached}")));
            }
        }
        conditions
    }

    /// A `u32` expression for `linear`, which wraps where that is negative.
    pub(super) fn sum(&mut self, linear: &Linear) -> String {
        let mut terms: Vec<&Term> = linear.terms.iter().collect();
        terms.sort_by_key(|term| term.factor < 0);
        let mut text = String::new();
        for Term { name, factor, .. } in terms {
            text += match (text.is_empty(), *factor < 0) {
                (true, false) => "",
                (true, true) => "0u - ",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += name;
            if factor.abs() != 1 {
                text = format!("{text} * {}", self.number(factor.unsigned_abs() as usize));
            }
        }
        if text.is_empty() {
            return self.number(linear.offset as usize);
        }
        let base = self.bind("at", text);
        match linear.offset {
            0 => base,
            offset => {
                let sign = if offset < 0 { '-' } else { '+' };
                format!("{base} {sign} {}", self.number(offset.unsigned_abs() as usize))
            }
        }
    }

    /// A `u32` expression for `affine` at `point`.
    pub fn index(&mut self, affine: &Affine, point: &Point) -> String {
        self.sum(&point.linear(affine))
    }
}
