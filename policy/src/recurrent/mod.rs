//! The recurrent state encoder: a stacked GRU or LSTM, with PyTorch's cells and weight names, over
//! sequences that may be reset at any step.

mod cuda;
mod fused;
mod packed;

use tch::{Device, Kind, Tensor};

use crate::host;
use crate::init::Init;
use crate::parameters::{Layout, Parameters, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Gru,
    Lstm,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub cell: Cell,
    /// I
    pub inputs: usize,
    /// H
    pub hidden: usize,
    /// L
    pub layers: usize,
}

impl Shape {
    /// S in a state of `[N, S, H]`. An LSTM's holds every layer's h, then every layer's c.
    pub fn state_rows(&self) -> usize {
        match self.cell {
            Cell::Gru => self.layers,
            Cell::Lstm => 2 * self.layers,
        }
    }

    /// G × H, for the gates (reset, update, new) or (input, forget, cell, output).
    fn gate_width(&self) -> usize {
        match self.cell {
            Cell::Gru => 3 * self.hidden,
            Cell::Lstm => 4 * self.hidden,
        }
    }

    fn layer_inputs(&self, layer: usize) -> usize {
        if layer == 0 { self.inputs } else { self.hidden }
    }
}

/// Three ways to the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// libtorch's packed sequences, on any device. The others are tested against this.
    Packed,
    /// Troupe's kernels for the CPU.
    Fused,
    /// Troupe's kernels for a GPU.
    Cuda,
}

impl Path {
    pub fn fastest_on(device: Device) -> Self {
        if device == Device::Cpu { Path::Fused } else { Path::Cuda }
    }
}

/// One layer's `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, in that order.
type LayerSlots = [Slot; 4];
type LayerWeights<'a> = [&'a Tensor; 4];

pub struct Recurrent {
    shape: Shape,
    layers: Vec<LayerSlots>,
    kernels: Kernels,
}

enum Kernels {
    Packed,
    Fused(fused::Fused),
    /// Compiled on the first pass.
    Cuda(Option<cuda::Cells>),
}

/// The results of a forward pass, and the way back through it.
pub struct Pass<'a> {
    /// `[T * N, H]`, from the top layer.
    pub output: Tensor,
    /// `[N, S, H]`, after the last step.
    pub state: Tensor,
    /// Absent on the packed path, which autograd follows by itself.
    tape: Option<Tape<'a>>,
}

/// tch has no custom autograd functions. So a kernel's results are leaves to autograd, and this
/// carries on from the gradients that it leaves on them.
struct Tape<'a> {
    saved: Saved<'a>,
    weights: Vec<LayerWeights<'a>>,
    input: Tensor,
    state: Tensor,
}

enum Saved<'a> {
    /// Borrowed, so that no other pass can overwrite its buffers first.
    Fused(&'a mut fused::Fused),
    Cuda(cuda::Tape),
}

impl Pass<'_> {
    /// Runs the whole backward pass of `loss`: to the weights, and on through whatever made the
    /// input and the first state.
    pub fn backward(self, loss: &Tensor) {
        loss.backward();
        let Some(Tape { saved, weights, input, state }) = self.tape else { return };
        let [d_output, d_last] = [&self.output, &self.state].map(|result| match result.grad() {
            gradient if gradient.defined() => gradient.contiguous(),
            _ => result.zeros_like(),
        });
        let (d_input, d_state) = tch::no_grad(|| match saved {
            Saved::Fused(fused) => fused.backward(&weights, &d_output, &d_last),
            Saved::Cuda(tape) => tape.backward(&weights, &d_output, &d_last),
        });
        // The gradient of x · g by x is g.
        [(input, d_input), (state, d_state)]
            .iter()
            .filter(|(source, _)| source.requires_grad())
            .map(|(source, gradient)| source.reshape([-1]).dot(&gradient.reshape([-1])))
            .reduce(|sum, term| sum + term)
            .inspect(|surrogate| surrogate.backward());
    }
}

impl Recurrent {
    pub fn new(layout: &mut Layout, shape: Shape, path: Path) -> Self {
        // Every matrix and then every bias is the order that cuDNN wants in memory.
        let gates = shape.gate_width();
        let mut add = |name: &str, layer: usize, shape: &[usize], init: Init| {
            layout.parameter(format!("rnn.{name}_l{layer}"), shape, init)
        };
        let orthogonal = Init::Orthogonal { gain: 1.0 };
        let matrices: Vec<_> = (0..shape.layers)
            .map(|layer| {
                let from_input =
                    add("weight_ih", layer, &[gates, shape.layer_inputs(layer)], orthogonal);
                (from_input, add("weight_hh", layer, &[gates, shape.hidden], orthogonal))
            })
            .collect();
        let layers = (matrices.into_iter().enumerate())
            .map(|(layer, (weight_ih, weight_hh))| {
                let mut bias = |name| add(name, layer, &[gates], Init::Constant(0.0));
                [weight_ih, weight_hh, bias("bias_ih"), bias("bias_hh")]
            })
            .collect();
        let kernels = match path {
            Path::Packed => Kernels::Packed,
            Path::Fused => Kernels::Fused(fused::Fused::new(shape)),
            Path::Cuda => Kernels::Cuda(None),
        };
        Self { shape, layers, kernels }
    }

    /// Runs T ≥ 1 steps of N envs.
    ///
    /// `input` is `[T * N, I]`, time-major, and `state` is `[N, S, H]`. Where `mask` (bool
    /// `[T * N]`) is false, that env's state is replaced by zeros before the step, so neither NaN nor a gradient
    /// crosses a reset.
    pub fn forward<'a>(
        &'a mut self,
        parameters: &'a Parameters,
        input: &Tensor,
        state: &Tensor,
        mask: &Tensor,
    ) -> Pass<'a> {
        let Shape { inputs, hidden, .. } = self.shape;
        let envs = state.size()[0];
        assert_eq!(state.size(), [envs, self.shape.state_rows() as i64, hidden as i64]);
        let rows = mask.numel() as i64;
        assert_eq!(input.size(), [rows, inputs as i64]);
        assert!(rows > 0 && rows % envs == 0);
        assert!(mask.kind() == Kind::Bool && mask.device() == input.device());

        let weights = (self.layers.iter())
            .map(|slots| slots.map(|slot| &parameters[slot]))
            .collect::<Vec<_>>();
        let (output, last, saved) = match &mut self.kernels {
            Kernels::Packed => {
                let mask = &host::to_vec(mask);
                let (output, state) =
                    packed::forward(self.shape, weights.as_flattened(), input, state, mask);
                return Pass { output, state, tape: None };
            }
            Kernels::Fused(fused) => {
                let (output, last) = fused.forward(
                    &weights,
                    parameters.revision(),
                    input,
                    state,
                    &host::to_vec(mask),
                );
                (output, last, Saved::Fused(fused))
            }
            Kernels::Cuda(cells) => {
                let cells =
                    cells.get_or_insert_with(|| cuda::Cells::new(self.shape, input.device()));
                let (output, last, tape) =
                    tch::no_grad(|| cells.forward(&weights, input, state, mask));
                (output.detach(), last.detach(), Saved::Cuda(tape))
            }
        };
        let is_tracked = [weights[0][0], input, state].iter().any(|tensor| tensor.requires_grad());
        let (input, state) = (input.shallow_clone(), state.shallow_clone());
        Pass {
            output: output.set_requires_grad(is_tracked),
            state: last.set_requires_grad(is_tracked),
            tape: Some(Tape { saved, weights, input, state }),
        }
    }
}
