//! The depth buffer. Its loops have no branches within a span, so that each step is one instruction.

use super::lens::{Face, NEAR, Patch};

/// Pixels of a row.
const LANES: usize = 16;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Span([f32; LANES]);

const OFFSETS: [f32; LANES] =
    [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

pub struct Canvas {
    /// Height and width.
    pub size: [usize; 2],
    /// The inverse of each pixel's depth, in strips from the top of the frame to its bottom.
    spans: Vec<Span>,
}

impl Canvas {
    pub fn new(height: usize, width: usize) -> Self {
        Self {
            size: [height, width],
            spans: vec![Span([0.0; LANES]); height * width.div_ceil(LANES)],
        }
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.spans.fill(Span([0.0; LANES]));
    }

    /// Whether all of a patch has something nearer drawn on it.
    #[inline(always)]
    pub fn hides(&self, patch: &Patch) -> bool {
        let [left, right] = patch.columns.map(|column| column as f32);
        for strip in strips(patch) {
            let mut furthest = [f32::MAX; LANES];
            for Span(span) in &self.spans[self.places(strip, patch)] {
                for lane in 0..LANES {
                    furthest[lane] =
                        if span[lane] < furthest[lane] { span[lane] } else { furthest[lane] };
                }
            }
            let mut shows = false;
            for lane in 0..LANES {
                let column = (strip * LANES) as f32 + OFFSETS[lane];
                shows |= (left <= column) & (column <= right) & (furthest[lane] < patch.nearness);
            }
            if shows {
                return false;
            }
        }
        true
    }

    #[inline(always)]
    pub fn draw(&mut self, Face { patch, edges: [a, b, c], nearness }: &Face) {
        for strip in strips(patch) {
            let mut starts = [[0.0; LANES]; 4];
            for (start, function) in starts.iter_mut().zip([a, b, c, nearness]) {
                for lane in 0..LANES {
                    start[lane] =
                        function.x * ((strip * LANES) as f32 + OFFSETS[lane]) + function.z;
                }
            }
            let (places, mut row) = (self.places(strip, patch), patch.rows[0] as f32);
            for Span(span) in &mut self.spans[places] {
                let mut drawn = *span;
                for lane in 0..LANES {
                    let value = starts[3][lane] + nearness.y * row;
                    let shows = (starts[0][lane] + a.y * row >= 0.0)
                        & (starts[1][lane] + b.y * row >= 0.0)
                        & (starts[2][lane] + c.y * row >= 0.0)
                        & (value <= 1.0 / NEAR)
                        & (value > drawn[lane]);
                    drawn[lane] = if shows { value } else { drawn[lane] };
                }
                *span = drawn;
                row += 1.0;
            }
        }
    }

    #[inline(always)]
    pub fn write_depths(&self, frame: &mut [f32]) {
        let [height, width] = self.size;
        for (row, pixels) in frame.chunks_exact_mut(width).enumerate() {
            for (strip, pixels) in pixels.chunks_mut(LANES).enumerate() {
                let Span(mut depths) = self.spans[strip * height + row];
                for depth in &mut depths {
                    *depth = if *depth > 0.0 { 1.0 / *depth } else { 0.0 };
                }
                match pixels.first_chunk_mut() {
                    Some(whole) => *whole = depths,
                    None => pixels.copy_from_slice(&depths[..pixels.len()]),
                }
            }
        }
    }

    #[inline(always)]
    fn places(&self, strip: usize, patch: &Patch) -> std::ops::Range<usize> {
        let top = strip * self.size[0];
        top + patch.rows[0] as usize..top + patch.rows[1] as usize + 1
    }
}

#[inline(always)]
fn strips(patch: &Patch) -> std::ops::Range<usize> {
    patch.columns[0] as usize / LANES..patch.columns[1] as usize / LANES + 1
}
