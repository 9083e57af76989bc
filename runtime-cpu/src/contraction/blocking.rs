//! Divides a product into items of work.

use std::ops::Range;

use crate::loops::{divided, even_part};
use crate::team;

/// The bytes of a panel that are used for many rows before the depth goes on. They stay in the
/// second-level cache.
const PANEL_BYTES: usize = 288 << 10;
/// The rows of an unpacked factor that are streamed side by side.
const STREAMS: usize = 48;
/// The work that makes the cost of starting an item negligible.
const ITEM_CYCLES: usize = 50_000;

/// How a group is divided. An item of work is a block of rows times a span of panels.
#[derive(Clone, Copy)]
pub struct Blocking {
    /// The lanes across a panel.
    pub width: usize,
    pub panels: usize,
    pub span: usize,
    pub rows: usize,
    blocks: usize,
    /// The rows of a tile, and of the tallest block.
    tall: usize,
    pub height: usize,
    pub steps: usize,
}

impl Blocking {
    pub fn new(
        [groups, rows, columns, depth]: [usize; 4],
        [tall, width]: [usize; 2],
        is_packed: bool,
        streams: bool,
    ) -> Self {
        let (panels, threads) = (columns.div_ceil(width), team::threads());
        let steps = even_part(depth, if streams { STREAMS } else { PANEL_BYTES / 4 / width });
        // A thread that keeps to its rows finds them in its own cache, where the kernel before left them. It needs
        // all of the right factor there too.
        let keeps_rows = is_packed && rows >= 24 * threads && columns * depth * 4 <= PANEL_BYTES;
        let span = match () {
            () if keeps_rows => panels,
            () if streams => even_part(panels, (1024 / width).min(panels.div_ceil(threads))),
            () => 1,
        };
        let cycles = (groups * columns).saturating_mul(rows).saturating_mul(depth + 8) / 32;
        let items = (cycles / (threads * ITEM_CYCLES)).clamp(1, 8) * threads;
        let blocks_wanted = items.div_ceil(groups * panels.div_ceil(span));
        let most = match () {
            () if streams => rows.min(48),
            () if keeps_rows => ((24 << 10) / (4 * depth)).clamp(24, 192).min(rows / blocks_wanted),
            () => (rows / blocks_wanted).min(192),
        };
        let blocks = rows.div_ceil(most.max(tall)).next_multiple_of(if keeps_rows { threads } else { 1 });
        let mut blocking = Self { width, panels, span, rows, blocks, tall, height: 0, steps };
        blocking.height = (0..blocks).map(|block| blocking.block(block).len()).max().unwrap_or(0);
        blocking
    }

    /// The rows of a block. All but the last have whole tiles, as evenly as that allows. It may be empty.
    pub fn block(&self, block: usize) -> Range<usize> {
        let first = |block: usize| match block < self.blocks {
            true => {
                ((block * self.rows / self.blocks + self.tall / 2) / self.tall * self.tall).min(self.rows)
            }
            false => self.rows,
        };
        first(block)..first(block + 1)
    }

    /// The items of a group.
    pub fn items(&self) -> usize {
        self.blocks * self.panels.div_ceil(self.span)
    }

    /// An item's block and panels. Consecutive items share their panels.
    #[inline]
    pub fn item(&self, item: usize) -> (usize, Range<usize>) {
        let (span, block) = divided(item, self.blocks);
        (block, span * self.span..self.panels.min((span + 1) * self.span))
    }
}
