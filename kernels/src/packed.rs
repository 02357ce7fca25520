//! Right-hand sides, in the order that a product reads them.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::LANES;

/// Columns of the widest tile.
pub(crate) const PANEL: usize = 2 * LANES;
/// Rows that are multiplied at a time. That much of a strip stays in the first cache.
pub(crate) const TERMS: usize = 256;
/// Numbers that are worth a thread.
const MIN_SHARE: usize = 1 << 16;

/// One cache line, since a vector across two takes twice as long to load.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line([f32; LANES]);

impl Line {
    pub fn at(values: &[f32]) -> Self {
        Self(*values.first_chunk().expect("a strip is whole"))
    }
}

/// With the few rows of one step, repacking the weights would cost as much as multiplying by them.
pub struct Packed {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// `[rows / TERMS, columns / LANES, TERMS]`. The last rows may be fewer; zeros fill the last panel.
    lines: Vec<Line>,
}

impl Packed {
    /// `values` are row-major.
    pub fn new(values: &[f32], columns: usize) -> Self {
        Self::build(values.len() / columns, columns, |[row, column], strip| {
            let rows = values[row * columns..].chunks_exact(columns);
            for (Line(line), row) in strip.iter_mut().zip(rows) {
                match row[column..].first_chunk() {
                    Some(whole) => *line = *whole,
                    None => line[..columns - column].copy_from_slice(&row[column..]),
                }
            }
        })
    }

    /// `width` is that of `values` as they are stored.
    pub fn transposed(values: &[f32], width: usize) -> Self {
        Self::build(width, values.len() / width, |[row, column], strip| {
            for (lane, stored) in (0..LANES).zip(values[column * width..].chunks_exact(width)) {
                for (Line(line), value) in strip.iter_mut().zip(&stored[row..]) {
                    line[lane] = *value;
                }
            }
        })
    }

    /// The strips from `column` on, of the terms from `row` on.
    pub(crate) fn strips(&self, row: usize, column: usize) -> &[Line] {
        let count = TERMS.min(self.rows - row);
        &self.lines[(row * self.columns.next_multiple_of(PANEL) + column * count) / LANES..]
    }

    /// `fill` is given each strip's first row and column.
    fn build(rows: usize, columns: usize, fill: impl Fn([usize; 2], &mut [Line]) + Sync) -> Self {
        let strips = columns.next_multiple_of(PANEL) / LANES;
        let mut lines = bytemuck::zeroed_vec(strips * rows);
        let least = |lines: usize| MIN_SHARE.div_ceil(lines * LANES);
        let blocks = lines.par_chunks_mut(strips * TERMS).with_min_len(least(strips * TERMS));
        blocks.enumerate().for_each(|(block, lines)| {
            let count = lines.len() / strips;
            let each = lines.par_chunks_mut(count).take(columns.div_ceil(LANES));
            let each = each.with_min_len(least(count)).enumerate();
            each.for_each(|(strip, lines)| fill([block * TERMS, strip * LANES], lines));
        });
        Self { rows, columns, lines }
    }
}
