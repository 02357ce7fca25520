//! One layer through time, forward and back.
//!
//! Only the recurrent product and the cell are inside the loop over steps. The input's product,
//! and every weight gradient, is one large product over all steps.

use super::cells;
use crate::recurrent::{Cell, Shape};
use troupe_kernels::matmul::{self, Packed, Start};

/// `weight_ih` `[G·H, I]`, `weight_hh` `[G·H, H]`, `bias_ih` and `bias_hh` `[G·H]`.
pub type RawWeights<'a> = [&'a [f32]; 4];

pub struct ForwardWeights {
    from_input: Packed,
    from_state: Packed,
    input_bias: Vec<f32>,
    state_bias: Vec<f32>,
}

impl ForwardWeights {
    pub fn new(
        shape: Shape,
        layer: usize,
        [weight_ih, weight_hh, bias_ih, bias_hh]: RawWeights,
    ) -> Self {
        let mut input_bias = bias_ih.to_vec();
        if shape.cell == Cell::Lstm {
            troupe_kernels::add(&mut input_bias, bias_hh);
        }
        Self {
            from_input: Packed::transposed(weight_ih, shape.layer_inputs(layer)),
            from_state: Packed::transposed(weight_hh, shape.hidden),
            input_bias,
            state_bias: bias_hh.to_vec(),
        }
    }
}

pub struct BackwardWeights {
    to_input: Packed,
    to_state: Packed,
}

impl BackwardWeights {
    pub fn new(shape: Shape, layer: usize, [weight_ih, weight_hh, ..]: RawWeights) -> Self {
        Self {
            to_input: Packed::new(weight_ih, shape.layer_inputs(layer)),
            to_state: Packed::new(weight_hh, shape.hidden),
        }
    }
}

/// What a forward pass leaves for the backward one, which then overwrites it with gradients.
pub struct Layer {
    shape: Shape,
    inputs: usize,
    /// h and c, each `[n, H]`; a GRU has no c. A pass takes them from one end of the sequence to the
    /// other: the state going forward, its gradient going back.
    pub carried: [Vec<f32>; 2],
    /// `[T, n, H]`
    pub output: Vec<f32>,
    /// h and c before each step, already masked. Each is `[T, n, H]`.
    before: [Vec<f32>; 2],
    /// `[T, n, G·H]`: the input's product, then the gates, then that product's gradient. An LSTM
    /// only ever needs the sum of both products, so its recurrent one is added in here.
    gates: Vec<f32>,
    /// A GRU's recurrent product and then its gradient, `[T, n, G·H]`; or an LSTM's tanh(c),
    /// `[T, n, H]`.
    extra: Vec<f32>,
}

impl Layer {
    pub fn new(shape: Shape, layer: usize) -> Self {
        Self {
            shape,
            inputs: shape.layer_inputs(layer),
            carried: Default::default(),
            output: Vec::new(),
            before: Default::default(),
            gates: Vec::new(),
            extra: Vec::new(),
        }
    }

    /// `input` is `[T, n, I]` and `mask` `[T, n]`.
    pub fn forward(&mut self, weights: &ForwardWeights, input: &[f32], mask: &[bool]) {
        let Shape { cell, hidden, .. } = self.shape;
        let (rows, envs) = (mask.len(), self.carried[0].len() / hidden);
        let (gate_width, extra_width) = (self.shape.gate_width(), self.extra_width());
        self.gates.resize(rows * gate_width, 0.0);
        self.extra.resize(rows * extra_width, 0.0);
        self.output.clear();
        self.before.iter_mut().for_each(Vec::clear);

        matmul::product(
            &mut self.gates,
            Start::Bias(&weights.input_bias),
            input,
            &weights.from_input,
        );
        for (t, mask) in mask.chunks_exact(envs).enumerate() {
            for (carried, before) in self.carried.iter_mut().zip(&mut self.before) {
                clear_where_reset(carried, mask, hidden);
                before.extend_from_slice(carried);
            }
            let gates = step(&mut self.gates, t, envs * gate_width);
            let extra = step(&mut self.extra, t, envs * extra_width);
            let [h, c] = &mut self.carried;
            match cell {
                Cell::Gru => {
                    matmul::product(
                        extra,
                        Start::Bias(&weights.state_bias),
                        h,
                        &weights.from_state,
                    );
                    cells::gru_forward(hidden, gates, extra, h);
                }
                Cell::Lstm => {
                    matmul::product(gates, Start::Existing, h, &weights.from_state);
                    cells::lstm_forward(hidden, gates, extra, h, c);
                }
            }
            self.output.extend_from_slice(h);
        }
    }

    /// `gradient` comes in as the output's, `[T, n, H]`, and leaves as the input's, `[T, n, I]`.
    pub fn backward(&mut self, weights: &BackwardWeights, mask: &[bool], gradient: &mut Vec<f32>) {
        let Shape { cell, hidden, .. } = self.shape;
        let (rows, envs) = (mask.len(), self.carried[0].len() / hidden);
        let (gate_width, extra_width) = (self.shape.gate_width(), self.extra_width());

        for (t, mask) in mask.chunks_exact(envs).enumerate().rev() {
            let gates = step(&mut self.gates, t, envs * gate_width);
            let extra = step(&mut self.extra, t, envs * extra_width);
            let [d_h, d_c] = &mut self.carried;
            troupe_kernels::add(d_h, step(gradient, t, envs * hidden));
            match cell {
                Cell::Gru => {
                    let h_before = step(&mut self.before[0], t, envs * hidden);
                    cells::gru_backward(hidden, gates, extra, h_before, d_h);
                    matmul::product(d_h, Start::Existing, extra, &weights.to_state);
                }
                Cell::Lstm => {
                    let c_before = step(&mut self.before[1], t, envs * hidden);
                    cells::lstm_backward(hidden, gates, extra, c_before, d_h, d_c);
                    matmul::product(d_h, Start::Zero, gates, &weights.to_state);
                }
            }
            for carried in &mut self.carried {
                clear_where_reset(carried, mask, hidden);
            }
        }

        gradient.resize(rows * self.inputs, 0.0);
        matmul::product(gradient, Start::Zero, &self.gates, &weights.to_input);
    }

    /// After [`Self::backward`]. `sums` are in the order of [`RawWeights`].
    pub fn add_weight_gradients(&self, input: &[f32], sums: [&mut [f32]; 4]) {
        let [d_weight_ih, d_weight_hh, d_bias_ih, d_bias_hh] = sums;
        let (rows, width) = (input.len() / self.inputs, self.shape.gate_width());
        let d_recurrent = if self.shape.cell == Cell::Gru { &self.extra } else { &self.gates };
        matmul::add_outer_products(d_weight_ih, &self.gates, input, rows);
        matmul::add_outer_products(d_weight_hh, d_recurrent, &self.before[0], rows);
        let mut d_bias = sum_rows(&self.gates, width);
        troupe_kernels::add(d_bias_ih, &d_bias);
        if self.shape.cell == Cell::Gru {
            d_bias = sum_rows(d_recurrent, width);
        }
        troupe_kernels::add(d_bias_hh, &d_bias);
    }

    fn extra_width(&self) -> usize {
        match self.shape.cell {
            Cell::Gru => self.shape.gate_width(),
            Cell::Lstm => self.shape.hidden,
        }
    }
}

fn step(values: &mut [f32], t: usize, size: usize) -> &mut [f32] {
    &mut values[t * size..][..size]
}

/// Overwrites rather than multiplies, so that NaN is cleared too.
fn clear_where_reset(rows: &mut [f32], mask: &[bool], width: usize) {
    for (row, _) in rows.chunks_exact_mut(width).zip(mask).filter(|(_, keep)| !**keep) {
        row.fill(0.0);
    }
}

fn sum_rows(rows: &[f32], width: usize) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    rows.chunks_exact(width).for_each(|row| troupe_kernels::add(&mut sum, row));
    sum
}
