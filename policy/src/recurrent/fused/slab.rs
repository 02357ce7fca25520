//! A run of neighbouring envs, taken through every layer and step by one thread.
//!
//! Envs are independent, so slabs never wait for each other between steps. Arguments cover all N
//! envs; a slab copies its own n in and out.

use std::ops::Range;

use super::layer::{BackwardWeights, ForwardWeights, Layer};
use crate::recurrent::Shape;

pub struct Slab {
    shape: Shape,
    envs: Range<usize>,
    all_envs: usize,
    layers: Vec<Layer>,
    /// `[T, n, I]`
    input: Vec<f32>,
    /// `[T, n]`
    mask: Vec<bool>,
    /// Going down the stack: the gradient of a layer's output, and then of its input.
    gradient: Vec<f32>,
}

impl Slab {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            envs: 0..0,
            all_envs: 0,
            layers: (0..shape.layers).map(|layer| Layer::new(shape, layer)).collect(),
            input: Vec::new(),
            mask: Vec::new(),
            gradient: Vec::new(),
        }
    }

    pub fn assign(&mut self, envs: Range<usize>, all_envs: usize) {
        (self.envs, self.all_envs) = (envs, all_envs);
    }

    pub fn forward(
        &mut self,
        weights: &[ForwardWeights],
        input: &[f32],
        state: &[f32],
        mask: &[bool],
    ) {
        self.columns(self.shape.inputs).gather(input, &mut self.input);
        self.columns(1).gather(mask, &mut self.mask);
        self.read_state(state);
        let mut input = &self.input;
        for (layer, weights) in self.layers.iter_mut().zip(weights) {
            layer.forward(weights, input, &self.mask);
            input = &layer.output;
        }
    }

    pub fn backward(&mut self, weights: &[BackwardWeights], d_output: &[f32], d_state: &[f32]) {
        self.columns(self.shape.hidden).gather(d_output, &mut self.gradient);
        self.read_state(d_state);
        for (layer, weights) in self.layers.iter_mut().zip(weights).rev() {
            layer.backward(weights, &self.mask, &mut self.gradient);
        }
    }

    pub fn write_output(&self, output: &mut [f32]) {
        let top = self.layers.last().expect("there is a layer");
        self.columns(self.shape.hidden).scatter(&top.output, output);
    }

    pub fn write_input_gradient(&self, d_input: &mut [f32]) {
        self.columns(self.shape.inputs).scatter(&self.gradient, d_input);
    }

    pub fn add_weight_gradients(&self, layer: usize, sums: [&mut [f32]; 4]) {
        let input = self.layers[..layer].last().map_or(&self.input, |below| &below.output);
        self.layers[layer].add_weight_gradients(input, sums);
    }

    /// The last state after a forward pass; the first state's gradient after a backward one.
    pub fn write_state(&self, state: &mut [f32]) {
        for row in 0..self.shape.state_rows() {
            let (part, layer) = (row / self.shape.layers, row % self.shape.layers);
            let carried = self.layers[layer].carried[part].chunks_exact(self.shape.hidden);
            for (env, values) in self.envs.clone().zip(carried) {
                state[self.state_range(env, row)].copy_from_slice(values);
            }
        }
    }

    fn read_state(&mut self, state: &[f32]) {
        for row in 0..self.shape.state_rows() {
            let (part, layer) = (row / self.shape.layers, row % self.shape.layers);
            self.layers[layer].carried[part].clear();
            for env in self.envs.clone() {
                let values = &state[self.state_range(env, row)];
                self.layers[layer].carried[part].extend_from_slice(values);
            }
        }
    }

    /// Within `[N, S, H]`.
    fn state_range(&self, env: usize, row: usize) -> Range<usize> {
        let start = (env * self.shape.state_rows() + row) * self.shape.hidden;
        start..start + self.shape.hidden
    }

    fn columns(&self, width: usize) -> Columns {
        Columns {
            own: self.envs.start * width..self.envs.end * width,
            stride: self.all_envs * width,
        }
    }
}

/// A slab's part of each step of a `[T, N, width]` array.
struct Columns {
    own: Range<usize>,
    stride: usize,
}

impl Columns {
    fn gather<T: Copy>(&self, whole: &[T], part: &mut Vec<T>) {
        part.clear();
        for step in whole.chunks_exact(self.stride) {
            part.extend_from_slice(&step[self.own.clone()]);
        }
    }

    fn scatter(&self, part: &[f32], whole: &mut [f32]) {
        for (step, own) in
            whole.chunks_exact_mut(self.stride).zip(part.chunks_exact(self.own.len()))
        {
            step[self.own.clone()].copy_from_slice(own);
        }
    }
}
