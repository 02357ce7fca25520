//! The GPU path: the fused path's method, with cuBLAS's products and one small kernel for each step.
//!
//! cuDNN would need the sequences cut at their resets, which gives every minibatch another shape.
//! Here a reset is data, so the same operations serve every minibatch, and a graph can replay them.
#![allow(unsafe_code)]

use tch::{Device, Kind, Tensor};
use troupe_cuda::Argument::{self, Count, Null, Row};
use troupe_cuda::Kernel;

use super::{Cell, LayerWeights, Shape};

#[derive(Clone, Copy)]
pub struct Cells {
    shape: Shape,
    forward: Kernel,
    backward: Kernel,
}

/// What a forward pass leaves for the backward one, which overwrites it.
pub struct Tape {
    cells: Cells,
    /// `[T, N]`
    mask: Tensor,
    layers: Vec<Layer>,
}

/// `cells.cu` describes each step of these.
struct Layer {
    /// `[T * N, I]`
    input: Tensor,
    /// `[T, N, G·H]`
    gates: Tensor,
    recurrent: Tensor,
    /// `[T + 1, P, N, H]`. The last is the state after the last step.
    before: Tensor,
}

impl Cells {
    pub fn new(shape: Shape, device: Device) -> Self {
        let names = match shape.cell {
            Cell::Gru => [c"gru_forward", c"gru_backward"],
            Cell::Lstm => [c"lstm_forward", c"lstm_backward"],
        };
        let [forward, backward] = Kernel::compile(include_str!("cells.cu"), names, device);
        Self { shape, forward, backward }
    }

    /// Gives the output and the last state.
    pub fn forward(
        self,
        weights: &[LayerWeights],
        input: &Tensor,
        state: &Tensor,
        mask: &Tensor,
    ) -> (Tensor, Tensor, Tape) {
        let (envs, hidden) = (state.size()[0], self.shape.hidden as i64);
        let mask = mask.contiguous().view([-1, envs]);
        let steps = mask.size()[0];
        let mut tape = Tape { cells: self, mask, layers: Vec::new() };
        let first = tape.by_layer(&tape.clear_first_resets(state));
        let empty = |shape: &[i64]| Tensor::empty(shape, (Kind::Float, input.device()));

        let mut input = input.detach();
        for (&[weight_ih, weight_hh, bias_ih, bias_hh], first) in weights.iter().zip(first) {
            let gates = input.linear(weight_ih, Some(bias_ih)).view([steps, envs, -1]);
            let before = empty(&[steps + 1, first.size()[0], envs, hidden]);
            before.get(0).copy_(&first);
            let layer = Layer { input, recurrent: gates.empty_like(), gates, before };
            let output = empty(&[steps, envs, hidden]);
            let (h, from_state) = (layer.before.select(1, 0), weight_hh.tr());
            for t in 0..steps {
                let _ = h.get(t).mm_out(&layer.recurrent.get(t), &from_state);
                let own = [Row(bias_hh, 0), Row(&layer.before, t + 1), Row(&output, t)];
                tape.launch(self.forward, &layer, t, own);
            }
            tape.layers.push(layer);
            input = output.view([-1, hidden]);
        }
        let last: Vec<_> = tape.layers.iter().map(|layer| layer.before.get(steps)).collect();
        (input, join_layers(&last), tape)
    }
}

impl Tape {
    /// Adds to the weights' gradients, and gives those of the input and the first state.
    pub fn backward(
        self,
        weights: &[LayerWeights],
        d_output: &Tensor,
        d_state: &Tensor,
    ) -> (Tensor, Tensor) {
        let (steps, envs) = self.mask.size2().expect("the mask is a matrix");
        let carried = Tensor::stack(&self.by_layer(d_state), 0).contiguous().unbind(0);
        let mut gradient = d_output.shallow_clone();
        for ((layer, weights), carried) in self.layers.iter().zip(weights).zip(&carried).rev() {
            let &[weight_ih, weight_hh, bias_ih, bias_hh] = weights;
            let (d_output, mut d_h) = (gradient.view([steps, envs, -1]), carried.get(0));
            for t in (0..steps).rev() {
                self.launch(self.cells.backward, layer, t, [Row(&d_output, t), Row(carried, 0)]);
                let _ = d_h.addmm_(&layer.recurrent.get(t), weight_hh);
            }
            let h = layer.before.narrow(0, 0, steps).select(1, 0).flatten(0, 1);
            let products = [
                (&layer.gates, &layer.input, weight_ih, bias_ih),
                (&layer.recurrent, &h, weight_hh, bias_hh),
            ];
            for (d_product, source, weight, bias) in products {
                let d_product = d_product.flatten(0, 1);
                if weight.requires_grad() {
                    let _ = weight.grad().addmm_(&d_product.tr(), source);
                    let _ = bias.grad().g_add_(&d_product.sum_dim_intlist(0, false, Kind::Float));
                }
            }
            gradient = layer.gates.flatten(0, 1).mm(weight_ih);
        }
        (gradient, self.clear_first_resets(&join_layers(&carried)))
    }

    /// `own` are the arguments that follow those which both directions have.
    fn launch<'a, const N: usize>(
        &'a self,
        kernel: Kernel,
        layer: &'a Layer,
        t: i64,
        own: [Argument<'a>; N],
    ) {
        let (steps, envs) = self.mask.size2().expect("the mask is a matrix");
        let hidden = self.cells.shape.hidden as i64;
        let mut arguments = vec![Count(envs), Count(hidden)];
        arguments.extend([&layer.gates, &layer.recurrent, &layer.before].map(|all| Row(all, t)));
        arguments.push(if t + 1 < steps { Row(&self.mask, t + 1) } else { Null });
        arguments.extend(own);
        // SAFETY: these are the arguments of `cells.cu`, in buffers that were made for these sizes.
        unsafe { kernel.launch(envs * hidden, &arguments) }
    }

    /// Of `[N, S, H]`.
    fn clear_first_resets(&self, state: &Tensor) -> Tensor {
        state.masked_fill(&self.mask.get(0).logical_not().view([-1, 1, 1]), 0.0)
    }

    /// From `[N, S, H]` to a `[P, N, H]` for each layer.
    fn by_layer(&self, state: &Tensor) -> Vec<Tensor> {
        state.unflatten(1, [-1, self.cells.shape.layers as i64]).permute([2, 1, 0, 3]).unbind(0)
    }
}

/// The inverse of [`Tape::by_layer`].
fn join_layers(layers: &[Tensor]) -> Tensor {
    let by_env: Vec<_> = layers.iter().map(|layer| layer.transpose(0, 1)).collect();
    Tensor::stack(&by_env, 2).flatten(1, 2)
}
