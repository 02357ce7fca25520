//! Group normalisation (Wu and He 2018) of images whose channels come last.
//!
//! Sums are taken for each channel, where they vectorise, and only then over each group's channels.

use itertools::izip;
use multiversion::multiversion;
use rayon::prelude::*;

use crate::LANES;

#[derive(Clone, Copy)]
pub struct Shape {
    pub pixels: usize,
    /// A multiple of [`LANES`], and of `groups`.
    pub channels: usize,
    pub groups: usize,
    pub epsilon: f32,
}

/// Of one image, with each group's value repeated for its channels.
pub struct Moments {
    mean: Vec<f32>,
    inverse_std: Vec<f32>,
}

impl Shape {
    pub fn forward(
        self,
        output: &mut [f32],
        input: &[f32],
        [weight, bias]: [&[f32]; 2],
    ) -> Vec<Moments> {
        let size = self.pixels * self.channels;
        let images = output.par_chunks_mut(size).zip(input.par_chunks(size));
        images.map(|(output, input)| normalize(self, output, input, weight, bias)).collect()
    }

    /// Gives the gradients of the weight and of the bias, `[images, 2, channels]`.
    pub fn backward(
        self,
        d_input: &mut [f32],
        d_output: &[f32],
        input: &[f32],
        weight: &[f32],
        moments: &[Moments],
    ) -> Vec<f32> {
        let size = self.pixels * self.channels;
        (d_input.par_chunks_mut(size), d_output.par_chunks(size), input.par_chunks(size), moments)
            .into_par_iter()
            .flat_map_iter(|(d_input, d_output, input, moments)| {
                differentiate(self, d_input, d_output, input, weight, moments)
            })
            .collect()
    }

    /// From each channel's sum to its group's mean.
    fn group_means(self, mut sums: Vec<f32>) -> Vec<f32> {
        for group in sums.chunks_mut(self.channels / self.groups) {
            group.fill(group.iter().sum::<f32>() / (group.len() * self.pixels) as f32);
        }
        sums
    }

    /// For each channel, the sum over its pixels of `term(a, b, its own number)`.
    #[inline(always)]
    fn sums(
        self,
        [a, b]: [&[f32]; 2],
        own: &[f32],
        term: impl Fn(f32, f32, f32) -> f32,
    ) -> Vec<f32> {
        let (a, b, mut sums) = (strips(a), strips(b), Vec::with_capacity(self.channels));
        for (strip, own) in strips(own).iter().enumerate() {
            let mut sum = [0.0; LANES];
            for pixel in 0..self.pixels {
                let place = pixel * (self.channels / LANES) + strip;
                let (a, b) = (a[place], b[place]);
                for lane in 0..LANES {
                    sum[lane] += term(a[lane], b[lane], own[lane]);
                }
            }
            sums.extend(sum);
        }
        sums
    }

    /// Sets each number of `output` to `value(a, b, its channel's own numbers)`.
    #[inline(always)]
    fn map(
        self,
        output: &mut [f32],
        [a, b]: [&[f32]; 2],
        own: [&[f32]; 4],
        value: impl Fn(f32, f32, [f32; 4]) -> f32,
    ) {
        let (a, b, output) = (strips(a), strips(b), output.as_chunks_mut::<LANES>().0);
        for strip in 0..self.channels / LANES {
            let [p, q, r, s] = own.map(|numbers| strips(numbers)[strip]);
            for pixel in 0..self.pixels {
                let place = pixel * (self.channels / LANES) + strip;
                let (a, b, mut result) = (a[place], b[place], [0.0; LANES]);
                for lane in 0..LANES {
                    result[lane] = value(a[lane], b[lane], [p[lane], q[lane], r[lane], s[lane]]);
                }
                output[place] = result;
            }
        }
    }
}

#[inline(always)]
fn strips(values: &[f32]) -> &[[f32; LANES]] {
    values.as_chunks().0
}

fn products(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn normalize(
    shape: Shape,
    output: &mut [f32],
    input: &[f32],
    weight: &[f32],
    bias: &[f32],
) -> Moments {
    let mean = shape.group_means(shape.sums([input; 2], weight, |x, _, _| x));
    let squares = shape.sums([input; 2], &mean, |x, _, mean| (x - mean) * (x - mean));
    let mut inverse_std = shape.group_means(squares);
    inverse_std
        .iter_mut()
        .for_each(|variance| *variance = (*variance + shape.epsilon).sqrt().recip());
    let own = [&mean, &inverse_std, weight, bias];
    shape.map(output, [input; 2], own, |x, _, [mean, scale, weight, bias]| {
        (x - mean) * (scale * weight) + bias
    });
    Moments { mean, inverse_std }
}

/// With z the standardised input and g the gradient by z, that by the input is
/// (g − mean(g) − z · mean(g · z)) / std.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn differentiate(
    shape: Shape,
    d_input: &mut [f32],
    d_output: &[f32],
    input: &[f32],
    weight: &[f32],
    Moments { mean, inverse_std }: &Moments,
) -> Vec<f32> {
    let d_bias = shape.sums([d_output; 2], mean, |d, _, _| d);
    let d_weight =
        products(&shape.sums([d_output, input], mean, |d, x, mean| d * (x - mean)), inverse_std);
    let [mean_g, mean_gz] =
        [&d_bias, &d_weight].map(|sums| shape.group_means(products(sums, weight)));
    let slope = Vec::from_iter(izip!(mean_gz, inverse_std).map(|(gz, scale)| gz * scale * scale));
    let own = [mean, &products(weight, inverse_std), &slope, &products(&mean_g, inverse_std)[..]];
    shape.map(d_input, [d_output, input], own, |d, x, [mean, gain, slope, shift]| {
        d * gain - (x - mean) * slope - shift
    });
    [d_weight, d_bias].concat()
}
