//! How a window moves over an image.

use std::ops::Range;

use tensel_core::kernel::{Access, Guard, Nest};

use crate::loops::inside;

/// How the window moves along a row of the image, in pixels.
pub struct Row {
    pub along: usize,
    pub has_channels: bool,
    pub channels: usize,
    /// The elements from one pixel to the next.
    pub pitch: usize,
    pub stride: usize,
    /// The inner loop across the window, its extent and its step.
    pub across: Option<usize>,
    pub taps: usize,
    pub dilation: usize,
    /// Bounds the pixel's index.
    pub guard: Option<Guard>,
}

impl Row {
    pub fn new(nest: &Nest, input: &Access, has_channels: bool) -> Option<Self> {
        let (last, steps) = (nest.outer.checked_sub(1)?, &input.address.steps);
        let along = last.checked_sub(has_channels.into())?;
        let channels = if has_channels { nest.extents[last] } else { 1 };
        if has_channels && (steps[last] != 1 || input.guards.iter().any(|guard| guard.index.steps[last] != 0))
        {
            return None;
        }
        let mut guards = input.guards.iter().filter(|guard| guard.index.steps[along] != 0);
        let guard = guards.next().cloned();
        let pitch = guard.as_ref().map_or(channels as i64, |guard| steps[along] / guard.index.steps[along]);
        // What a loop adds to the pixel's index, if it moves along the row and nothing else.
        let pixels = |l: usize| {
            let step = steps[l].checked_div(pitch).filter(|&step| step > 0 && step * pitch == steps[l])?;
            let expected = |other: &Guard| if Some(other) == guard.as_ref() { step } else { 0 };
            input.guards.iter().all(|other| other.index.steps[l] == expected(other)).then_some(step as usize)
        };
        let (stride, across) =
            (pixels(along)?, nest.inner().last().filter(|&l| pixels(l).is_some_and(|step| step <= 1024)));
        let (taps, dilation) =
            across.map_or((1, 1), |l| (nest.extents[l], steps[l] as usize / pitch as usize));
        let moves_guard = |l: usize| guard.as_ref().is_some_and(|guard| guard.index.steps[l] != 0);
        let is_separable = !nest.inner().any(|l| Some(l) != across && moves_guard(l));
        // The first pass reads all of a row, which is a waste if the windows leave most of it out.
        let is_dense = (channels as i64..=2 * channels as i64).contains(&pitch) && stride <= 4 * taps;
        let pitch = pitch as usize;
        (is_separable && is_dense).then_some(Self {
            along,
            has_channels,
            channels,
            pitch,
            stride,
            across,
            taps,
            dilation,
            guard,
        })
    }

    /// Which of `count` pixels of the image lie inside it, if they are `step` apart from `offset` on.
    pub fn inside(&self, point: &[usize], offset: usize, step: usize, count: usize) -> Range<usize> {
        let within = |guard: &Guard| {
            inside(guard.index.at(point) + offset as i64, step as i64, guard.extent as i64, 0..count)
        };
        self.guard.as_ref().map_or(0..count, within)
    }

    /// The pixels of the image that so many of the result need.
    pub fn span(&self, pixels: usize) -> usize {
        (pixels - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }
}

/// How the window moves down the image, if one loop runs down it and neighbouring rows of the result share rows.
pub struct Column {
    /// The outer loop down the result, and the inner one down the window.
    pub down: usize,
    tap: usize,
    pub taps: usize,
    pub stride: usize,
    /// The elements from one row of the image to the next.
    pub pitch: usize,
    guards: Vec<Guard>,
}

impl Column {
    pub fn new(nest: &Nest, input: &Access, row: &Row, loops: &[usize]) -> Option<Self> {
        let (&[tap], down, steps) = (loops, row.along.checked_sub(1)?, &input.address.steps) else {
            return None;
        };
        let stride = steps[down].checked_div(steps[tap]).filter(|&stride| stride > 0 && steps[tap] > 0)?;
        input.affines().all(|affine| affine.steps[down] == stride * affine.steps[tap]).then(|| Self {
            down,
            tap,
            taps: nest.extents[tap],
            stride: stride as usize,
            pitch: steps[tap] as usize,
            guards: input.guards.iter().filter(|&guard| Some(guard) != row.guard.as_ref()).cloned().collect(),
        })
    }

    /// Which of the rows of the image that so many of the result need from `point` on lie inside it.
    pub fn inside(&self, point: &[usize], rows: usize) -> Range<usize> {
        self.guards.iter().fold(0..(rows - 1) * self.stride + self.taps, |all, Guard { index, extent }| {
            inside(index.at(point), index.steps[self.tap], *extent as i64, all)
        })
    }
}
