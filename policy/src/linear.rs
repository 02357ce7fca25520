//! A dense layer.

use tch::Tensor;

use crate::init::Init;
use crate::parameters::{Layout, Parameters, Slot};

/// Keeps the size of activations steady through a ReLU.
pub const RELU_GAIN: f64 = std::f64::consts::SQRT_2;

pub struct Linear {
    weight: Slot,
    bias: Slot,
}

impl Linear {
    pub fn new(layout: &mut Layout, name: &str, inputs: usize, outputs: usize, gain: f64) -> Self {
        let init = Init::Orthogonal { gain };
        Self {
            weight: layout.parameter(format!("{name}.weight"), &[outputs, inputs], init),
            bias: layout.parameter(format!("{name}.bias"), &[outputs], Init::Constant(0.0)),
        }
    }

    /// `[B, inputs]` to `[B, outputs]`.
    pub fn forward(&self, parameters: &Parameters, input: &Tensor) -> Tensor {
        input.linear(&parameters[self.weight], Some(&parameters[self.bias]))
    }
}
