//! What a window adds for its taps outside the image.

use tensel_core::kernel::{Nest, Window};
use tensel_core::scalar::Scalar;

/// For each count, that many elements of padding combined.
pub struct Paddings(Vec<Scalar>);

impl Paddings {
    /// Up to `most` of them, in the type of `identity`.
    pub fn new(nest: &Nest, window: &Window, identity: Scalar, most: usize) -> Self {
        let fill =
            nest.constant_fill(window.input.load).map(|fill| window.input.cast.eval(fill, identity.ty()));
        let next = |&sum: &Scalar| Some(window.combine.eval(sum, fill?));
        Self(std::iter::successors(Some(identity), next).take(most + 1).collect())
    }

    /// An image with no padding gives the identity for any count.
    #[inline]
    pub fn of(&self, count: usize) -> Scalar {
        *self.0.get(count).unwrap_or(&self.0[0])
    }
}
