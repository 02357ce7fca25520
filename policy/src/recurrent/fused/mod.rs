//! The CPU path: matrix products and fused cells on plain memory, with a hand-derived backward pass.
//!
//! Nothing is packed or sorted; a reset is just a row of zeros.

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
use super::{LayerWeights, Shape};
use crate::host::{floats, floats_mut};

/// Fewer rows than this waste most of each pass over the recurrent weights.
const MIN_SLAB_ENVS: usize = 8;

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

    /// Gives the output and the last state.
    pub fn forward(
        &mut self,
        weights: &[LayerWeights],
        revision: i64,
        input: &Tensor,
        state: &Tensor,
        mask: &[bool],
    ) -> (Tensor, Tensor) {
        let shape = self.shape;
        let (input, state) = (input.contiguous(), state.contiguous());
        let envs = state.size()[0] as usize;
        if self.revision.replace(revision) != Some(revision) {
            self.weights =
                for_each_layer(weights, |layer, raw| ForwardWeights::new(shape, layer, raw));
        }

        self.active = (envs / MIN_SLAB_ENVS).clamp(1, rayon::current_num_threads());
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
        (output, last_state)
    }

    /// Adds to the weights' gradients, and gives those of the latest pass's input and first state.
    pub fn backward(
        &mut self,
        weights: &[LayerWeights],
        d_output: &Tensor,
        d_last_state: &Tensor,
    ) -> (Tensor, Tensor) {
        let shape = self.shape;
        let layers =
            for_each_layer(weights, |layer, raw| layer::BackwardWeights::new(shape, layer, raw));
        let slabs = &mut self.slabs[..self.active];
        let (from_output, from_state) = (floats(d_output), floats(d_last_state));
        in_parallel(slabs, |slab| slab.backward(&layers, from_output, from_state));

        let mut d_input = Tensor::empty([d_output.size()[0], shape.inputs as i64], FLOAT_CPU);
        let mut d_state = Tensor::empty(d_last_state.size(), FLOAT_CPU);
        for slab in slabs {
            slab.write_input_gradient(floats_mut(&mut d_input));
            slab.write_state(floats_mut(&mut d_state));
            let tensors = weights.as_flattened().iter().zip(slab.weight_gradients());
            for (weight, gradient) in tensors.filter(|(weight, _)| weight.requires_grad()) {
                cells::add(floats_mut(&mut weight.grad()), gradient);
            }
        }
        (d_input, d_state)
    }
}

fn for_each_layer<T: Send>(
    weights: &[LayerWeights],
    make: impl Fn(usize, RawWeights) -> T + Sync,
) -> Vec<T> {
    let raw: Vec<RawWeights> = weights.iter().map(|layer| layer.map(floats)).collect();
    raw.into_par_iter().enumerate().map(|(layer, raw)| make(layer, raw)).collect()
}

/// The scope enters the pool once, where otherwise a lone slab would do so for every product.
fn in_parallel(slabs: &mut [Slab], work: impl Fn(&mut Slab) + Sync) {
    rayon::scope(|_| slabs.par_iter_mut().for_each(&work));
}
