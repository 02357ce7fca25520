//! A dense layer.

use std::cell::RefCell;

use tch::kind::FLOAT_CPU;
use tch::{Device, Tensor};

use crate::host::{floats, floats_mut};
use crate::init::Init;
use crate::matmul::{self, Packed, Start};
use crate::parameters::{Layout, Parameters, Slot};

/// Keeps the size of activations steady through a ReLU.
pub const RELU_GAIN: f64 = std::f64::consts::SQRT_2;

pub struct Linear {
    weight: Slot,
    bias: Slot,
    /// With the revision of the parameters that it was made from.
    packed: RefCell<Option<(i64, Packed)>>,
}

impl Linear {
    pub fn new(layout: &mut Layout, name: &str, inputs: usize, outputs: usize, gain: f64) -> Self {
        let init = Init::Orthogonal { gain };
        Self {
            weight: layout.parameter(format!("{name}.weight"), &[outputs, inputs], init),
            bias: layout.parameter(format!("{name}.bias"), &[outputs], Init::Constant(0.0)),
            packed: RefCell::default(),
        }
    }

    /// `[B, inputs]` to `[B, outputs]`.
    pub fn forward(&self, parameters: &Parameters, input: &Tensor) -> Tensor {
        let (weight, bias) = (&parameters[self.weight], &parameters[self.bias]);
        if weight.requires_grad() || parameters.is_traced || input.device() != Device::Cpu {
            return input.linear(weight, Some(bias));
        }
        // Acting has few rows, where libtorch spends longer on dispatch and packing than on sums.
        let (rows, inputs) = input.size2().expect("the input is a matrix");
        let mut cache = self.packed.borrow_mut();
        cache.take_if(|(revision, _)| *revision != parameters.revision());
        let (_, packed) = cache.get_or_insert_with(|| {
            (parameters.revision(), Packed::transposed(floats(weight), inputs as usize))
        });
        let mut output = Tensor::empty([rows, bias.numel() as i64], FLOAT_CPU);
        let start = Start::Bias(floats(bias));
        matmul::product(floats_mut(&mut output), start, floats(&input.contiguous()), packed);
        output
    }
}
