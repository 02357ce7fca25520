//! Products of row-major float32 matrices.
//!
//! A recurrent step has few rows and weights that outgrow the cache, and a weight's gradient has a
//! transposed left side. Libraries of products are slow at both.
#![allow(unsafe_code)]

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16};
use rayon::prelude::*;

pub use crate::packed::Packed;
use crate::packed::{PANEL, TERMS};
use crate::tile::{LANES, Tiled, run_at, tile};

/// Rows of a result that are made together. That much of the left side stays in the second cache.
const BAND: usize = 96;
/// The processor does not see that a band of a transposed side is read row after row.
const PREFETCHED_ROWS: usize = 16;
/// Multiplications that are worth a thread.
const MIN_SHARE: usize = 1 << 21;

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    Existing,
    /// The same for every row.
    Bias(&'a [f32]),
}

/// `output = start + left · right`
pub fn product(output: &mut [f32], start: Start, left: &[f32], right: &Packed) {
    multiply(Level::new(), output, start, (left, false), right);
}

/// `sum += leftᵀ · right`, where both have `rows` rows.
pub fn add_outer_products(sum: &mut [f32], left: &[f32], right: &[f32], rows: usize) {
    let right = &Packed::new(right, right.len() / rows);
    multiply(Level::new(), sum, Start::Existing, (left, true), right);
}

fn multiply(
    level: Level,
    output: &mut [f32],
    start: Start,
    (left, is_transposed): (&[f32], bool),
    right: &Packed,
) {
    let (height, panels) = (left.len() / right.rows, right.columns.div_ceil(PANEL));
    assert_eq!([left.len(), output.len()], [right.rows, right.columns].map(|size| height * size));
    assert!(height > 0);
    let output = Output(output.as_mut_ptr());
    // Few rows are shared out by their columns. Each sum has the same order however they are cut.
    let shares =
        (left.len() * right.columns / MIN_SHARE).clamp(1, 4 * rayon::current_num_threads());
    let bands = height.div_ceil(BAND);
    let share = panels.div_ceil(shares.div_ceil(bands));
    let run = |index: usize| {
        let (row, panel) = (index % bands * BAND, index / bands * share);
        let (rows, panels) = (row..height.min(row + BAND), panel..panels.min(panel + share));
        run_at(level, Block { output, start, left, is_transposed, right, rows, panels });
    };
    match bands * panels.div_ceil(share) {
        blocks if shares == 1 || rayon::current_num_threads() == 1 => (0..blocks).for_each(run),
        blocks => (0..blocks).into_par_iter().for_each(run),
    }
}

#[derive(Clone, Copy)]
struct Output(*mut f32);

// SAFETY: each block writes only its own rows and panels.
unsafe impl Sync for Output {}

/// One thread's part of a product.
struct Block<'a> {
    output: Output,
    start: Start<'a>,
    left: &'a [f32],
    is_transposed: bool,
    right: &'a Packed,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl Tiled for Block<'_> {
    fn is_wide(&self) -> bool {
        self.right.columns > LANES
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize, const STRIPS: usize>(self, simd: S) {
        let Packed { rows: depth, columns: width, .. } = *self.right;
        // The next strips come from memory meanwhile, evenly over the tiles.
        let pace = (STRIPS * LANES).div_ceil(self.rows.len().div_ceil(ROWS));
        let columns = self.panels.start * PANEL..width.min(self.panels.end * PANEL);
        let mut tiles: Vec<[f32; ROWS]> = Vec::new();
        for first in (0..depth).step_by(TERMS) {
            let count = TERMS.min(depth - first);
            let start = if first == 0 { self.start } else { Start::Existing };
            if self.is_transposed {
                self.pack_left(&mut tiles, first..first + count);
            }
            for column in columns.clone().step_by(STRIPS * LANES) {
                let panel =
                    self.right.strips(first, column)[..STRIPS * count].as_ptr().cast::<f32>();
                let mut strips = [panel; STRIPS];
                for (place, strip) in strips.iter_mut().enumerate() {
                    *strip = panel.wrapping_add(place * count * LANES);
                }
                for row in self.rows.clone().step_by(ROWS) {
                    let height = ROWS.min(self.rows.end - row);
                    let mut rows = [self.left.as_ptr(); ROWS];
                    let index = (row - self.rows.start) / ROWS;
                    for place in row..row + height {
                        let result = self.output.0.wrapping_add(place * width + column);
                        (0..=STRIPS).for_each(|line| prefetch(result.wrapping_add(line * LANES)));
                    }
                    let ahead = panel.wrapping_add((STRIPS * LANES + index * pace) * count);
                    let terms = (0..count).inspect(|k| prefetch(ahead.wrapping_add(k * pace)));
                    let sums = if self.is_transposed {
                        let numbers = tiles[index * count..].as_ptr();
                        for (place, start) in rows.iter_mut().enumerate() {
                            *start = numbers.cast::<f32>().wrapping_add(place);
                        }
                        // SAFETY: both have been packed with `count` terms.
                        unsafe { tile(simd, rows, strips, terms.map(|k| (k * ROWS, k * LANES))) }
                    } else {
                        // A short tile repeats its last row, and throws those results away.
                        for (place, start) in rows.iter_mut().enumerate() {
                            *start =
                                start.wrapping_add((row + place.min(height - 1)) * depth + first);
                        }
                        // SAFETY: `multiply` has checked the size of the left side.
                        unsafe { tile(simd, rows, strips, terms.map(|k| (k, k * LANES))) }
                    };
                    for (place, sums) in sums.into_iter().enumerate() {
                        for (strip, sum) in sums.into_iter().enumerate() {
                            if place < height {
                                self.store(simd, start, [row + place, column + strip * LANES], sum);
                            }
                        }
                    }
                }
            }
        }
    }
}

impl Block<'_> {
    /// To `[rows / ROWS, terms]`. What fills the last tile is never used.
    #[inline(always)]
    fn pack_left<const ROWS: usize>(&self, tiles: &mut Vec<[f32; ROWS]>, terms: Range<usize>) {
        let (height, count) = (self.left.len() / self.right.rows, terms.len());
        tiles.resize(self.rows.len().div_ceil(ROWS) * count, [0.0; ROWS]);
        for (place, term) in terms.enumerate() {
            let later = self.left.as_ptr().wrapping_add((term + PREFETCHED_ROWS) * height);
            self.rows.clone().step_by(LANES).for_each(|row| prefetch(later.wrapping_add(row)));
            let (whole, rest) = self.left[term * height..][self.rows.clone()].as_chunks();
            for (index, numbers) in whole.iter().enumerate() {
                tiles[index * count + place] = *numbers;
            }
            if !rest.is_empty() {
                tiles[whole.len() * count + place][..rest.len()].copy_from_slice(rest);
            }
        }
    }

    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, start: Start, [row, column]: [usize; 2], sum: f32x16<S>) {
        let width = self.right.columns;
        let (place, count) =
            (row * width + column.min(width), width.saturating_sub(column).min(LANES));
        // SAFETY: it is within this block, and `multiply` has checked the size of the output.
        let target = unsafe { std::slice::from_raw_parts_mut(self.output.0.add(place), count) };
        match start {
            _ if count < LANES => store_part(target, start, column, sum.into()),
            Start::Zero => sum.store_slice(target),
            Start::Existing => (f32x16::from_slice(simd, target) + sum).store_slice(target),
            Start::Bias(bias) => {
                (f32x16::from_slice(simd, &bias[column..][..LANES]) + sum).store_slice(target);
            }
        }
    }
}

#[inline(never)]
fn store_part(target: &mut [f32], start: Start, column: usize, sums: [f32; LANES]) {
    for (lane, (target, sum)) in target.iter_mut().zip(sums).enumerate() {
        *target = match start {
            Start::Zero => sum,
            Start::Existing => *target + sum,
            Start::Bias(bias) => bias[column + lane] + sum,
        };
    }
}

#[inline(always)]
fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address is harmless.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::tile::levels;

    #[test]
    fn every_instruction_set_gives_the_plain_product_on_any_threads() {
        // Small integers, whose sums are exact in any order.
        let numbers = |count: usize| Vec::from_iter((0..count).map(|n| (n * 7 % 11) as f32 - 5.0));
        let flip = |values: &[f32], width: usize| {
            let places = iproduct!(0..width, 0..values.len() / width);
            Vec::from_iter(places.map(|(column, row)| values[row * width + column]))
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        for (height, depth, width) in iproduct!([3, 17, 23, 200], [1, 40, 530], [1, 16, 37, 700]) {
            let (left, right) = (numbers(height * depth), numbers(depth * width));
            let (before, bias) = (numbers(height * width), numbers(width));
            let plain = Vec::from_iter(iproduct!(0..height, 0..width).map(|(row, column)| {
                (0..depth).map(|k| left[row * depth + k] * right[k * width + column]).sum::<f32>()
            }));
            let packed =
                [Packed::new(&right, width), Packed::transposed(&flip(&right, width), depth)];
            let starts = [
                (Start::Zero, &[0.0][..]),
                (Start::Existing, &before),
                (Start::Bias(&bias), &bias),
            ];
            for (level, flips, (start, added)) in iproduct!(levels(), [false, true], starts) {
                let left = if flips { flip(&left, depth) } else { left.clone() };
                let (mut output, right) = (before.clone(), &packed[usize::from(flips)]);
                pool.install(|| multiply(level, &mut output, start, (&left, flips), right));
                let expected =
                    plain.iter().zip(added.iter().cycle()).map(|(sum, start)| sum + start);
                assert!(expected.eq(output), "{height} × {depth} × {width} with {level:?}");
            }
        }
    }
}
