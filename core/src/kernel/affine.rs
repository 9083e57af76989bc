//! Linear functions of a nest's loops.

/// `offset + Σ steps[l] * index of loop l`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The value where every loop is at 0.
    pub offset: i64,
    /// What one trip of each loop adds: one entry for every loop of the nest.
    pub steps: Vec<i64>,
}

impl Affine {
    /// The value at a point.
    #[inline]
    pub fn at(&self, point: &[usize]) -> i64 {
        // Saturation keeps the loop scalar, which is several times as quick for so few terms.
        self.steps
            .iter()
            .zip(point)
            .fold(self.offset, |sum, (step, &index)| sum + step.saturating_mul(index as i64))
    }

    /// The least and greatest values over loops of the given extents, none of them 0.
    pub fn range(&self, extents: &[usize]) -> (i64, i64) {
        self.steps.iter().zip(extents).fold((self.offset, self.offset), |(least, greatest), (step, &n)| {
            let reach = step.saturating_mul(n as i64 - 1);
            (least.saturating_add(reach.min(0)), greatest.saturating_add(reach.max(0)))
        })
    }

    /// The loops that change the value.
    pub fn loops(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().enumerate().filter(|(_, step)| **step != 0).map(|(l, _)| l)
    }
}
