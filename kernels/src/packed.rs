//! Right-hand sides, in the order that a product reads them.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::LANES;

/// Columns that are stored together.
pub(crate) const PANEL: usize = 2 * LANES;
/// Numbers that are worth a thread.
const MIN_SHARE: usize = 1 << 16;

/// On whole cache lines, since a vector across two takes twice as long to load.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct PanelRow([f32; PANEL]);

/// With the few rows of one step, repacking the weights would cost as much as multiplying by them.
pub struct Packed {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// `[columns / PANEL, rows]`, with zeros to fill the last panel.
    pub(crate) panels: Vec<PanelRow>,
}

impl Packed {
    /// `values` are row-major.
    pub fn new(values: &[f32], columns: usize) -> Self {
        Self::build(values.len() / columns, columns, |first, panel| {
            for (PanelRow(packed), row) in panel.iter_mut().zip(values.chunks_exact(columns)) {
                match row[first..].first_chunk() {
                    Some(whole) => *packed = *whole,
                    None => packed[..columns - first].copy_from_slice(&row[first..]),
                }
            }
        })
    }

    /// `width` is that of `values` as they are stored.
    pub fn transposed(values: &[f32], width: usize) -> Self {
        Self::build(width, values.len() / width, |first, panel| {
            // A cache line of each row at a time.
            for (block, packed) in panel.chunks_mut(LANES).enumerate() {
                for (lane, row) in (0..PANEL).zip(values[first * width..].chunks_exact(width)) {
                    for (PanelRow(packed), value) in packed.iter_mut().zip(&row[block * LANES..]) {
                        packed[lane] = *value;
                    }
                }
            }
        })
    }

    /// `fill` is given each panel's first column.
    fn build(rows: usize, columns: usize, fill: impl Fn(usize, &mut [PanelRow]) + Sync) -> Self {
        let mut panels = bytemuck::zeroed_vec(columns.div_ceil(PANEL) * rows);
        let each = panels.par_chunks_mut(rows).with_min_len(MIN_SHARE.div_ceil(rows * PANEL));
        each.enumerate().for_each(|(index, panel)| fill(index * PANEL, panel));
        Self { rows, columns, panels }
    }
}
