//! The CPU path: matrix products and fused cells on plain memory, with a hand-derived backward pass.
//!
//! Nothing is packed or sorted; a reset is just a row of zeros. This file joins the kernels to
//! libtorch, whose autograd sees the outputs as leaves.

mod activations;
mod cells;
mod layer;
mod slab;

use rayon::prelude::*;
use tch::Tensor;
use tch::kind::FLOAT_CPU;
use troupe_common::even_split;

use self::layer::{ForwardWeights, RawWeights};
use self::slab::Slab;
use super::{Pass, Shape};
use crate::host::{floats, floats_mut};

/// Fewer rows than this waste most of each pass over the recurrent weights.
const MIN_SLAB_ENVS: usize = 8;
/// This many of a slab's gates stay in the cache from one pass over them to the next.
const SLAB_GATES: usize = 1 << 20;
/// Every slab reads all the recurrent weights at every step. Past this many, threads share out the
/// columns of one slab instead.
const MAX_CACHED_WEIGHTS: usize = 1 << 20;

/// Buffers and repacked weights that are kept between calls.
pub struct Fused {
    shape: Shape,
    weights: Vec<ForwardWeights>,
    /// Of the parameters, when `weights` were made.
    revision: Option<i64>,
    /// Only the first `active` hold the latest pass.
    slabs: Vec<Slab>,
    active: usize,
}

impl Fused {
    pub fn new(shape: Shape) -> Self {
        Self { shape, weights: Vec::new(), revision: None, slabs: Vec::new(), active: 0 }
    }

    pub fn forward<'a>(
        &'a mut self,
        weights: Vec<[&'a Tensor; 4]>,
        revision: i64,
        input: &Tensor,
        state: &Tensor,
        mask: &[bool],
    ) -> Pass<'a> {
        let shape = self.shape;
        let (input, state) = (input.contiguous(), state.contiguous());
        let envs = state.size()[0] as usize;
        if self.revision.replace(revision) != Some(revision) {
            self.weights =
                for_each_layer(&weights, |layer, raw| ForwardWeights::new(shape, layer, raw));
        }

        self.active = match shape.gate_width() * shape.hidden > MAX_CACHED_WEIGHTS {
            true => 1,
            false => slab_count(envs, mask.len() * shape.gate_width()),
        };
        if self.slabs.len() < self.active {
            self.slabs.resize_with(self.active, || Slab::new(shape));
        }
        let slabs = &mut self.slabs[..self.active];
        let mut first = 0;
        for (slab, size) in slabs.iter_mut().zip(even_split(envs, self.active)) {
            slab.assign(first..first + size, envs);
            first += size;
        }
        let (layers, input_values, state_values) = (&self.weights, floats(&input), floats(&state));
        in_parallel(slabs, |slab| slab.forward(layers, input_values, state_values, mask));

        let mut output = Tensor::empty([mask.len() as i64, shape.hidden as i64], FLOAT_CPU);
        let mut last_state = Tensor::empty(state.size(), FLOAT_CPU);
        for slab in slabs {
            slab.write_output(floats_mut(&mut output));
            slab.write_state(floats_mut(&mut last_state));
        }
        let is_tracked =
            [weights[0][0], &input, &state].iter().any(|tensor| tensor.requires_grad());
        Pass {
            output: output.set_requires_grad(is_tracked),
            state: last_state.set_requires_grad(is_tracked),
            fused: Some(Backward { fused: self, weights, input, state }),
        }
    }
}

/// Borrows the kernel's buffers, so that no other pass can overwrite them first.
pub struct Backward<'a> {
    fused: &'a mut Fused,
    weights: Vec<[&'a Tensor; 4]>,
    input: Tensor,
    state: Tensor,
}

impl Backward<'_> {
    /// Carries on from the gradients that autograd left on the pass's results.
    pub fn run(self, output: &Tensor, last_state: &Tensor) {
        let Self { fused, weights, input, state } = self;
        let shape = fused.shape;
        let layers =
            for_each_layer(&weights, |layer, raw| layer::BackwardWeights::new(shape, layer, raw));
        let slabs = &mut fused.slabs[..fused.active];
        let (d_output, d_last_state) = (gradient_of(output), gradient_of(last_state));
        let (d_output, d_last_state) = (floats(&d_output), floats(&d_last_state));
        let mut d_input = Tensor::empty(input.size(), FLOAT_CPU);
        let mut d_state = Tensor::empty(state.size(), FLOAT_CPU);
        for wave in slabs.chunks_mut(rayon::current_num_threads()) {
            in_parallel(wave, |slab| slab.backward(&layers, d_output, d_last_state));
            for slab in wave {
                slab.write_input_gradient(floats_mut(&mut d_input));
                slab.write_state(floats_mut(&mut d_state));
                let trained = weights.iter().enumerate().filter(|(_, all)| all[0].requires_grad());
                for (layer, weights) in trained {
                    let mut sums = weights.map(Tensor::grad);
                    slab.add_weight_gradients(layer, sums.each_mut().map(floats_mut));
                }
            }
        }

        // A node of the graph could not borrow the slabs. The gradient of x · g by x is g.
        [(input, d_input), (state, d_state)]
            .iter()
            .filter(|(source, _)| source.requires_grad())
            .map(|(source, gradient)| source.view([-1]).dot(&gradient.view([-1])))
            .reduce(|sum, term| sum + term)
            .inspect(|surrogate| surrogate.backward());
    }
}

/// As many for each thread, while there are envs enough.
fn slab_count(envs: usize, gates: usize) -> usize {
    let threads = rayon::current_num_threads();
    let waves = (gates / (threads * SLAB_GATES)).min(envs / (threads * 4 * MIN_SLAB_ENVS)).max(1);
    (envs / MIN_SLAB_ENVS).clamp(1, waves * threads)
}

/// Zeros for a result that the loss did not use.
fn gradient_of(result: &Tensor) -> Tensor {
    let gradient = result.grad();
    if gradient.defined() { gradient.contiguous() } else { result.zeros_like() }
}

fn for_each_layer<T: Send>(
    weights: &[[&Tensor; 4]],
    make: impl Fn(usize, RawWeights) -> T + Sync,
) -> Vec<T> {
    let raw: Vec<RawWeights> = weights.iter().map(|layer| layer.map(floats)).collect();
    raw.into_par_iter().enumerate().map(|(layer, raw)| make(layer, raw)).collect()
}

/// The scope enters the pool once, where otherwise a lone slab would do so for every product.
fn in_parallel(slabs: &mut [Slab], work: impl Fn(&mut Slab) + Sync) {
    rayon::scope(|_| slabs.par_iter_mut().for_each(&work));
}
