//! The recurrent state encoder: a stacked GRU or LSTM, with PyTorch's cells and weight names, over
//! sequences that may be reset at any step.

mod fused;
mod packed;
mod traced;

use tch::{Device, Tensor};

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

/// Two ways to the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// libtorch's packed sequences: any device, and cuDNN on CUDA.
    Packed,
    /// Troupe's own kernels: the CPU only.
    Fused,
}

impl Path {
    pub fn fastest_on(device: Device) -> Self {
        if device == Device::Cpu { Path::Fused } else { Path::Packed }
    }
}

/// One layer's `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`, in that order.
type LayerSlots = [Slot; 4];

pub struct Recurrent {
    shape: Shape,
    layers: Vec<LayerSlots>,
    /// Absent on the packed path.
    fused: Option<fused::Fused>,
}

/// The results of a forward pass, and the way back through it.
pub struct Pass<'a> {
    /// `[T * N, H]`, from the top layer.
    pub output: Tensor,
    /// `[N, S, H]`, after the last step.
    pub state: Tensor,
    fused: Option<fused::Backward<'a>>,
}

impl Pass<'_> {
    /// Runs the whole backward pass of `loss`: to the weights, and on through whatever made the
    /// input and the first state.
    pub fn backward(self, loss: &Tensor) {
        loss.backward();
        if let Some(fused) = self.fused {
            fused.run(&self.output, &self.state);
        }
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
                let from_input = add(
                    "weight_ih",
                    layer,
                    &[gates, shape.layer_inputs(layer)],
                    orthogonal.clone(),
                );
                (from_input, add("weight_hh", layer, &[gates, shape.hidden], orthogonal.clone()))
            })
            .collect();
        let layers = (matrices.into_iter().enumerate())
            .map(|(layer, (weight_ih, weight_hh))| {
                let mut bias = |name| add(name, layer, &[gates], Init::Constant(0.0));
                [weight_ih, weight_hh, bias("bias_ih"), bias("bias_hh")]
            })
            .collect();
        let fused = (path == Path::Fused).then(|| fused::Fused::new(shape));
        Self { shape, layers, fused }
    }

    /// Runs T ≥ 1 steps of N envs.
    ///
    /// `input` is `[T * N, I]`, time-major, and `state` is `[N, S, H]`. Where `mask` (`[T * N]`) is
    /// false, that env's state is replaced by zeros before the step, so neither NaN nor a gradient
    /// crosses a reset. The mask stays on the host, because packing must not wait for a GPU.
    pub fn forward<'a>(
        &'a mut self,
        parameters: &'a Parameters,
        input: &Tensor,
        state: &Tensor,
        mask: &[bool],
    ) -> Pass<'a> {
        let Shape { inputs, hidden, .. } = self.shape;
        let envs = state.size()[0];
        assert_eq!(state.size(), [envs, self.shape.state_rows() as i64, hidden as i64]);
        assert_eq!(input.size(), [mask.len() as i64, inputs as i64]);
        assert!(!mask.is_empty() && mask.len().is_multiple_of(envs as usize));

        let weights = (self.layers.iter())
            .map(|slots| slots.map(|slot| &parameters[slot]))
            .collect::<Vec<_>>();
        if parameters.is_traced {
            assert_eq!(mask, vec![true; envs as usize]);
            let (output, state) = traced::step(self.shape, &weights, input, state);
            return Pass { output, state, fused: None };
        }
        match &mut self.fused {
            Some(fused) => fused.forward(weights, parameters.revision(), input, state, mask),
            None => {
                let (output, state) =
                    packed::forward(self.shape, weights.as_flattened(), input, state, mask);
                Pass { output, state, fused: None }
            }
        }
    }
}
