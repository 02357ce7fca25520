//! Convolutions of images whose channels come last.
//!
//! A few images are taken at a time, so that all that is read stays in the cache. Threads divide the
//! images. Padding is never made or multiplied: on a 2 × 2 map it would be over half of the work.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use crate::gathered::{Offsets, add_product, multiples};
use crate::packed::Line;
use crate::{LANES, add};

/// Output pixels in a chunk of images, unless one image has more.
const CHUNK_PIXELS: usize = 512;
/// So that a minibatch of small maps is still shared among threads.
const MAX_CHUNK_IMAGES: usize = 64;
/// A weight's gradient reads a cache line for each pixel, and this many stay in the first cache.
const SUMMED_PIXELS: usize = 64;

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

    /// Along one axis: runs of output positions, with the part of the kernel that is on the image.
    fn runs(&self, axis: usize) -> Vec<(Range<usize>, Vec<usize>)> {
        let Self { kernel, stride, padding, .. } = *self;
        let end = [self.height, self.width][axis] + padding;
        let on_image = |place: &usize| {
            padding.saturating_sub(place * stride)..kernel.min(end - place * stride)
        };
        let runs = (0..self.output_sides()[axis]).chunk_by(on_image);
        runs.into_iter().map(|(part, places)| (part, places.collect())).collect()
    }
}

/// The output pixels of a chunk that use the same part of the kernel: a corner, an edge or the middle.
struct Region {
    /// For each pixel, image by image: the first input that it reads, and the first of its results.
    windows: Vec<usize>,
    results: Vec<usize>,
    /// For each row, column and channel of that part: its input's distance from the first.
    reaches: Vec<usize>,
    /// Likewise its index in `[kernel, kernel, inputs]`, times [`LANES`] and times `outputs`.
    strip_rows: Vec<usize>,
    gradient_rows: Vec<usize>,
}

/// Where everything is within a chunk of images.
pub struct Plan {
    pub shape: Shape,
    /// In a chunk.
    images: usize,
    /// Numbers in one image.
    input_size: usize,
    output_size: usize,
    regions: Vec<Region>,
}

impl Plan {
    pub fn new(shape: Shape) -> Self {
        let Shape { height, width, inputs, outputs, kernel, stride, padding } = shape;
        assert!(outputs.is_multiple_of(LANES) && padding < kernel);
        let [rows, columns] = shape.output_sides();
        let images = (CHUNK_PIXELS / (rows * columns)).clamp(1, MAX_CHUNK_IMAGES);
        let regions = iproduct!(shape.runs(0), shape.runs(1)).map(|((down, ys), (across, xs))| {
            let (top, left) = (down.start, across.start);
            let (windows, results) = iproduct!(0..images, &ys, &xs)
                .map(|(image, y, x)| {
                    let (row, column) = (y * stride + top - padding, x * stride + left - padding);
                    let window = ((image * height + row) * width + column) * inputs;
                    (window, ((image * rows + y) * columns + x) * outputs)
                })
                .unzip();
            let (reaches, strip_rows, gradient_rows) = iproduct!(down, across, 0..inputs)
                .map(|(row, column, channel)| {
                    let reach = ((row - top) * width + column - left) * inputs + channel;
                    let tap = (row * kernel + column) * inputs + channel;
                    (reach, tap * LANES, tap * outputs)
                })
                .multiunzip();
            Region { windows, results, reaches, strip_rows, gradient_rows }
        });
        Self {
            shape,
            images,
            input_size: height * width * inputs,
            output_size: rows * columns * outputs,
            regions: regions.collect(),
        }
    }

    /// `weights` are `[outputs / LANES, kernel, kernel, inputs, LANES]`.
    pub fn forward(&self, output: &mut [f32], input: &[f32], weights: &[f32], bias: &[f32]) {
        let count = self.shape.outputs / LANES;
        let (columns, strips) =
            (&multiples(count, LANES), &multiples(count, weights.len() / count));
        let chunks = output.par_chunks_mut(self.images * self.output_size);
        chunks.zip(input.par_chunks(self.images * self.input_size)).for_each(|(output, input)| {
            let biases = bias.as_chunks::<LANES>().0.iter().cycle();
            output
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(biases)
                .for_each(|(strip, bias)| *strip = *bias);
            for (region, windows, results) in self.regions_of(input) {
                add_product(
                    (output, Offsets { rows: results, columns }),
                    (input, Offsets { rows: windows, columns: &region.reaches }),
                    (weights, Offsets { rows: &region.strip_rows, columns: strips }),
                );
            }
        });
    }

    /// `weights` are `[kernel, kernel, inputs / LANES, outputs, LANES]`.
    pub fn input_gradient(&self, d_input: &mut [f32], d_output: &[f32], weights: &[f32]) {
        let Shape { inputs, outputs, .. } = self.shape;
        assert!(inputs.is_multiple_of(LANES));
        let (channels, rows) = (&multiples(outputs, 1), &multiples(outputs, LANES));
        let by_strip = |offsets: &[usize]| offsets.iter().copied().step_by(LANES).collect_vec();
        let chunks = d_input.par_chunks_mut(self.images * self.input_size);
        let d_outputs = d_output.par_chunks(self.images * self.output_size);
        chunks.zip(d_outputs).for_each(|(d_input, d_output)| {
            d_input.fill(0.0);
            for (region, windows, results) in self.regions_of(d_input) {
                add_product(
                    (d_input, Offsets { rows: windows, columns: &by_strip(&region.reaches) }),
                    (d_output, Offsets { rows: results, columns: channels }),
                    (weights, Offsets { rows, columns: &by_strip(&region.gradient_rows) }),
                );
            }
        });
    }

    /// Gives `[kernel, kernel, inputs, outputs]`, and the gradient of the bias.
    pub fn weight_gradient(&self, input: &[f32], d_output: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let Shape { inputs, outputs, kernel, .. } = self.shape;
        let (size, columns) =
            (kernel * kernel * inputs * outputs, &multiples(outputs / LANES, LANES));
        let inputs = input.chunks(self.images * self.input_size);
        let chunks = inputs.zip(d_output.chunks(self.images * self.output_size)).collect_vec();
        let sum_over = |chunks: &[(&[f32], &[f32])]| {
            let mut sum = vec![0.0; size + outputs];
            let (d_weights, d_bias) = sum.split_at_mut(size);
            let (mut strips, lines) = (Vec::new(), multiples(SUMMED_PIXELS, LANES));
            for &(input, d_output) in chunks {
                for (region, windows, results) in self.regions_of(input) {
                    // Read in place, a strip would fall on a fraction of the cache's sets.
                    for (windows, results) in
                        windows.chunks(SUMMED_PIXELS).zip(results.chunks(SUMMED_PIXELS))
                    {
                        strips.clear();
                        for column in columns {
                            strips.extend(
                                results.iter().map(|at| Line::at(&d_output[at + column..])),
                            );
                        }
                        let places = Offsets {
                            rows: &lines[..results.len()],
                            columns: &multiples(columns.len(), results.len() * LANES),
                        };
                        add_product(
                            (d_weights, Offsets { rows: &region.gradient_rows, columns }),
                            (input, Offsets { rows: &region.reaches, columns: windows }),
                            (bytemuck::cast_slice(&strips), places),
                        );
                    }
                }
                d_output.chunks_exact(outputs).for_each(|pixel| add(d_bias, pixel));
            }
            sum
        };
        // Fixed shares, added in order, so that a run can be repeated bit for bit.
        let share = chunks.len().div_ceil(rayon::current_num_threads());
        let mut sums: Vec<_> = chunks.par_chunks(share).map(sum_over).collect();
        let mut sum = sums.swap_remove(0);
        sums.iter().for_each(|other| add(&mut sum, other));
        let d_bias = sum.split_off(size);
        (sum, d_bias)
    }

    /// Each with its windows and results in a chunk that may be short.
    fn regions_of<'a>(
        &'a self,
        input: &[f32],
    ) -> impl Iterator<Item = (&'a Region, &'a [usize], &'a [usize])> + use<'a> {
        let images = input.len() / self.input_size;
        self.regions.iter().map(move |region| {
            let pixels = region.windows.len() / self.images * images;
            (region, &region.windows[..pixels], &region.results[..pixels])
        })
    }
}
