//! Extents and indices that may not be known until the plan runs.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::Loop;
use crate::body::NodeId;

/// An integer that is a polynomial in host scalars, and linear in a nest's loops.
///
/// The form is canonical, so equal polynomials compare equal. Arithmetic wraps, as `index` does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Poly {
    constant: i64,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    along: Option<usize>,
    /// Host scalars, in order.
    factors: SmallVec<[NodeId; 4]>,
    coefficient: i64,
}

impl From<i64> for Poly {
    fn from(constant: i64) -> Self {
        Self { constant, terms: Vec::new() }
    }
}

impl Poly {
    /// The index of loop `l`.
    pub fn of_loop(l: usize) -> Self {
        Self { constant: 0, terms: vec![Term { along: Some(l), factors: SmallVec::new(), coefficient: 1 }] }
    }

    /// A host scalar.
    pub fn of_scalar(node: NodeId) -> Self {
        Self {
            constant: 0,
            terms: vec![Term { along: None, factors: [node].into_iter().collect(), coefficient: 1 }],
        }
    }

    /// The product of `factors`, at most one of which has loops.
    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Self>) -> Self {
        factors.into_iter().fold(1.into(), |product, factor| &product * factor)
    }

    fn of_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut sum = Self::default();
        for term in terms {
            if term.along.is_none() && term.factors.is_empty() {
                sum.constant = sum.constant.wrapping_add(term.coefficient);
                continue;
            }
            match sum
                .terms
                .binary_search_by(|other| (other.along, &other.factors).cmp(&(term.along, &term.factors)))
            {
                Ok(like) => {
                    sum.terms[like].coefficient = sum.terms[like].coefficient.wrapping_add(term.coefficient)
                }
                Err(place) => sum.terms.insert(place, term),
            }
        }
        sum.terms.retain(|term| term.coefficient != 0);
        sum
    }

    fn all_terms(&self) -> impl Iterator<Item = Term> {
        let constant = Term { along: None, factors: SmallVec::new(), coefficient: self.constant };
        self.terms.iter().cloned().chain((self.constant != 0).then_some(constant))
    }

    /// How many factors and terms it takes to write.
    pub fn complexity(&self) -> usize {
        self.terms.iter().map(|term| 1 + term.factors.len()).sum()
    }

    /// Its value, if it is a number.
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Whether it is this number.
    pub fn is(&self, number: i64) -> bool {
        self.as_const() == Some(number)
    }

    /// The loop whose index it is.
    pub fn as_loop(&self) -> Option<usize> {
        match &self.terms[..] {
            [Term { along, factors, coefficient: 1 }] if factors.is_empty() && self.constant == 0 => *along,
            _ => None,
        }
    }

    /// The loops that change it; one may come several times.
    pub fn loops(&self) -> impl Iterator<Item = usize> {
        self.terms.iter().filter_map(|term| term.along)
    }

    /// The host scalars in it.
    pub fn scalars(&self) -> impl Iterator<Item = NodeId> {
        self.terms.iter().flat_map(|term| term.factors.iter().copied())
    }

    /// What one trip of a loop adds; for `None`, its value where all loops are at 0.
    pub fn part(&self, along: Option<usize>) -> Self {
        Self::of_terms(
            self.all_terms().filter(|term| term.along == along).map(|term| Term { along: None, ..term }),
        )
    }

    /// The same with each loop's index replaced.
    pub fn substituted(&self, index: &[Self]) -> Self {
        if let Some(l) = self.as_loop() {
            return index[l].clone();
        }
        self.all_terms().fold(Self::default(), |sum, term| {
            let scale = Self::of_terms([Term { along: None, ..term.clone() }]);
            &sum + &term.along.map_or_else(|| scale.clone(), |l| &scale * &index[l])
        })
    }

    /// Its least and greatest values over loops of the given extents, if the direction of each step is
    /// known.
    pub fn range(&self, extent: impl Fn(usize) -> Self) -> Option<[Self; 2]> {
        let mut ends = [self.part(None), self.part(None)];
        for term in &self.terms {
            let Some(l) = term.along else { continue };
            let end = &mut ends[usize::from(term.coefficient > 0)];
            *end = &*end
                + &(&(&extent(l) - &1.into()) * &term.factors.is_empty().then_some(term.coefficient)?.into());
        }
        Some(ends)
    }

    /// Whether it is in `0..extent` at every point of `loops`, as far as can be told now.
    pub fn is_inside(&self, extent: &Self, loops: &[Loop]) -> bool {
        let not_negative = |poly: &Self| poly.as_const().is_some_and(|number| number >= 0);
        (self.range(|l| loops[l].extent.clone())).is_some_and(|[least, greatest]| {
            not_negative(&least) && not_negative(&(&(extent - &greatest) - &1.into()))
        })
    }

    /// `[quotient, rest]` such that this is `quotient * divisor + rest`, with each term that the divisor
    /// goes into in the quotient. The divisor must be a single positive term.
    pub fn divided(&self, divisor: &Self) -> Option<[Self; 2]> {
        let [divisor] = &divisor.all_terms().collect::<Vec<_>>()[..] else { return None };
        if divisor.coefficient <= 0 {
            return None;
        }
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in self.all_terms() {
            let mut factors = term.factors.clone();
            let divides = divisor.factors.iter().all(|factor| {
                factors.iter().position(|other| other == factor).map(|place| factors.remove(place)).is_some()
            });
            let is_number = term.along.is_none() && term.factors.is_empty();
            if divides && (is_number || term.coefficient % divisor.coefficient == 0) {
                quotient.push(Term {
                    factors,
                    coefficient: term.coefficient.div_euclid(divisor.coefficient),
                    ..term
                });
                rest.push(Term { coefficient: term.coefficient.rem_euclid(divisor.coefficient), ..term });
            } else {
                rest.push(term);
            }
        }
        Some([Self::of_terms(quotient), Self::of_terms(rest)])
    }

    /// This divided by `divisor`, if it goes evenly.
    pub fn exactly_divided(&self, divisor: &Self) -> Option<Self> {
        self.divided(divisor).filter(|[_, rest]| rest.is(0)).map(|[quotient, _]| quotient)
    }

    /// Builds it from a number, with `add_term(sum, coefficient, loop, scalars)`.
    pub fn fold<T>(
        &self,
        number: impl FnOnce(i64) -> T,
        mut add_term: impl FnMut(T, i64, Option<usize>, &[NodeId]) -> T,
    ) -> T {
        (self.terms.iter()).fold(number(self.constant), |sum, term| {
            add_term(sum, term.coefficient, term.along, &term.factors)
        })
    }

    /// The value of one without loops, saturating so that a size too large to hold stays too large.
    pub fn value(&self, scalar: impl Fn(NodeId) -> i64) -> i64 {
        self.fold(
            |constant| constant,
            |sum, coefficient, _, factors| {
                sum.saturating_add(
                    factors.iter().fold(coefficient, |product, &node| product.saturating_mul(scalar(node))),
                )
            },
        )
    }
}

impl Add for &Poly {
    type Output = Poly;

    fn add(self, other: Self) -> Poly {
        Poly::of_terms(self.all_terms().chain(other.all_terms()))
    }
}

impl Sub for &Poly {
    type Output = Poly;

    fn sub(self, other: Self) -> Poly {
        let negated =
            other.all_terms().map(|term| Term { coefficient: term.coefficient.wrapping_neg(), ..term });
        Poly::of_terms(self.all_terms().chain(negated))
    }
}

impl Mul for &Poly {
    type Output = Poly;

    /// At most one side may have loops.
    fn mul(self, other: Self) -> Poly {
        Poly::of_terms(self.all_terms().flat_map(|a| {
            other.all_terms().map(move |b| {
                debug_assert!(a.along.is_none() || b.along.is_none());
                let mut factors: SmallVec<[NodeId; 4]> =
                    a.factors.iter().chain(&b.factors).copied().collect();
                factors.sort_unstable();
                Term {
                    along: a.along.or(b.along),
                    factors,
                    coefficient: a.coefficient.wrapping_mul(b.coefficient),
                }
            })
        }))
    }
}

impl fmt::Display for Poly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.all_terms().map(|term| {
            let is_number = term.along.is_none() && term.factors.is_empty();
            let coefficient = (term.coefficient != 1 || is_number).then(|| term.coefficient.to_string());
            let factors = term.factors.iter().map(|node| format!("s{}", node.index()));
            crate::join(
                coefficient.into_iter().chain(factors).chain(term.along.map(|l| format!("i{l}"))),
                "*",
            )
        });
        match self.is(0) {
            true => f.write_str("0"),
            false => f.write_str(&crate::join(terms, " + ").replace("+ -", "- ")),
        }
    }
}
