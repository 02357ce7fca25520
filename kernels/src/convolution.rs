//! Convolutions of images whose channels come last.
//!
//! A few images are taken at a time, so that all that is read stays in the cache. Threads divide the
//! images.

use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use crate::gathered::{LANES, Offsets, Strips, add_product, multiples};

/// Output pixels in a chunk of images, unless one image has more.
const CHUNK_PIXELS: usize = 384;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Of an input image.
    pub height: usize,
    pub width: usize,
    pub inputs: usize,
    /// A multiple of [`LANES`].
    pub outputs: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Shape {
    pub fn output_sides(&self) -> [usize; 2] {
        [self.height, self.width]
            .map(|side| (side + 2 * self.padding - self.kernel) / self.stride + 1)
    }
}

/// Where everything is within a chunk of padded images.
pub struct Plan {
    pub shape: Shape,
    /// In a chunk.
    images: usize,
    /// Numbers in one image.
    input_size: usize,
    padded_size: usize,
    output_size: usize,
    /// For each output pixel: the start of its window, and that of its results.
    windows: Vec<usize>,
    results: Vec<usize>,
    /// From a window's start, by row, column and channel.
    taps: Vec<usize>,
}

impl Plan {
    pub fn new(shape: Shape) -> Self {
        let Shape { height, width, inputs, outputs, kernel, stride, padding } = shape;
        assert!(outputs.is_multiple_of(LANES));
        let ([rows, columns], line) = (shape.output_sides(), (width + 2 * padding) * inputs);
        let (images, padded_size) =
            ((CHUNK_PIXELS / (rows * columns)).max(1), (height + 2 * padding) * line);
        let window =
            |(image, row, column)| image * padded_size + stride * (row * line + column * inputs);
        Self {
            shape,
            images,
            input_size: height * width * inputs,
            padded_size,
            output_size: rows * columns * outputs,
            windows: iproduct!(0..images, 0..rows, 0..columns).map(window).collect(),
            results: multiples(images * rows * columns, outputs),
            taps: iproduct!(0..kernel, 0..kernel * inputs).map(|(row, n)| row * line + n).collect(),
        }
    }

    /// `weights` are `[outputs / LANES, kernel, kernel, inputs, LANES]`.
    pub fn forward(&self, output: &mut [f32], input: &[f32], weights: &[f32], bias: &[f32]) {
        let strips =
            Strips { values: weights, strip_stride: self.taps.len() * LANES, row_stride: LANES };
        let columns = &multiples(self.shape.outputs / LANES, LANES);
        let chunks = output.par_chunks_mut(self.images * self.output_size);
        chunks.zip(input.par_chunks(self.images * self.input_size)).for_each_init(
            Vec::new,
            |padded, (output, input)| {
                let pixels = output.len() / bias.len();
                let biases = bias.as_chunks::<LANES>().0.iter().cycle();
                output
                    .as_chunks_mut()
                    .0
                    .iter_mut()
                    .zip(biases)
                    .for_each(|(strip, bias)| *strip = *bias);
                let places = Offsets { rows: &self.results[..pixels], columns };
                let picks = Offsets { rows: &self.windows[..pixels], columns: &self.taps };
                add_product(output, places, self.pad(input, padded), picks, strips);
            },
        );
    }

    /// `weights` are `[kernel, kernel, inputs / LANES, outputs, LANES]`.
    pub fn input_gradient(&self, d_input: &mut [f32], d_output: &[f32], weights: &[f32]) {
        let Shape { inputs, outputs, .. } = self.shape;
        assert!(inputs.is_multiple_of(LANES));
        let strips = Strips { values: weights, strip_stride: outputs * LANES, row_stride: LANES };
        let (columns, channels) =
            (self.taps.iter().copied().step_by(LANES).collect_vec(), multiples(outputs, 1));
        let chunks = d_input.par_chunks_mut(self.images * self.input_size);
        chunks.zip(d_output.par_chunks(self.images * self.output_size)).for_each_init(
            Vec::new,
            |padded, (d_input, d_output)| {
                let pixels = d_output.len() / outputs;
                padded.clear();
                padded.resize(self.images * self.padded_size, 0.0);
                let places = Offsets { rows: &self.windows[..pixels], columns: &columns };
                let picks = Offsets { rows: &self.results[..pixels], columns: &channels };
                add_product(padded, places, d_output, picks, strips);
                for (line, start) in
                    d_input.chunks_exact_mut(self.shape.width * inputs).zip(self.line_starts())
                {
                    line.copy_from_slice(&padded[start..][..line.len()]);
                }
            },
        );
    }

    /// Gives `[kernel, kernel, inputs, outputs]`, and the gradient of the bias.
    pub fn weight_gradient(&self, input: &[f32], d_output: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let outputs = self.shape.outputs;
        let (rows, columns) =
            (multiples(self.taps.len(), outputs), multiples(outputs / LANES, LANES));
        let inputs = input.chunks(self.images * self.input_size);
        let chunks = inputs.zip(d_output.chunks(self.images * self.output_size)).collect_vec();
        let sum_over = |chunks: &[(&[f32], &[f32])]| {
            let (mut sum, mut padded) = (vec![0.0; (rows.len() + 1) * outputs], Vec::new());
            let (d_weights, d_bias) = sum.split_at_mut(rows.len() * outputs);
            for &(input, d_output) in chunks {
                let picks = Offsets {
                    rows: &self.taps,
                    columns: &self.windows[..d_output.len() / outputs],
                };
                let strips = Strips { values: d_output, strip_stride: LANES, row_stride: outputs };
                let places = Offsets { rows: &rows, columns: &columns };
                add_product(d_weights, places, self.pad(input, &mut padded), picks, strips);
                d_output.chunks_exact(outputs).for_each(|pixel| add(d_bias, pixel));
            }
            sum
        };
        // Fixed shares, added in order, so that a run can be repeated bit for bit.
        let share = chunks.len().div_ceil(rayon::current_num_threads());
        let mut sums: Vec<_> = chunks.par_chunks(share).map(sum_over).collect();
        let mut sum = sums.swap_remove(0);
        sums.iter().for_each(|other| add(&mut sum, other));
        let d_bias = sum.split_off(rows.len() * outputs);
        (sum, d_bias)
    }

    /// `padded` must be new, or from an earlier call.
    fn pad<'a>(&self, images: &'a [f32], padded: &'a mut Vec<f32>) -> &'a [f32] {
        if self.shape.padding == 0 {
            return images;
        }
        padded.resize(self.images * self.padded_size, 0.0);
        for (line, start) in
            images.chunks_exact(self.shape.width * self.shape.inputs).zip(self.line_starts())
        {
            padded[start..][..line.len()].copy_from_slice(line);
        }
        padded
    }

    /// Where each row of each image begins, within its padding.
    fn line_starts(&self) -> impl Iterator<Item = usize> {
        let Shape { height, width, inputs, padding, .. } = self.shape;
        iproduct!(0..self.images, padding..padding + height).map(move |(image, row)| {
            image * self.padded_size + (row * (width + 2 * padding) + padding) * inputs
        })
    }
}

fn add(sum: &mut [f32], term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}
