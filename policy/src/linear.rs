//! A dense layer.

use tch::Tensor;
use tch::kind::FLOAT_CPU;
use troupe_kernels::autograd;

use crate::host::{floats, floats_mut};
use crate::init::Init;
use crate::parameters::{Derived, Layout, Parameters, Slot};
use troupe_kernels::matmul::{self, Packed, Start};

/// Keeps the size of activations steady through a ReLU.
pub const RELU_GAIN: f64 = std::f64::consts::SQRT_2;

pub struct Linear {
    weight: Slot,
    bias: Slot,
    packed: Derived<Packed>,
}

impl Linear {
    pub fn new(layout: &mut Layout, name: &str, inputs: usize, outputs: usize, gain: f64) -> Self {
        let init = Init::Orthogonal { gain };
        Self {
            weight: layout.parameter(format!("{name}.weight"), &[outputs, inputs], init),
            bias: layout.parameter(format!("{name}.bias"), &[outputs], Init::Constant(0.0)),
            packed: Derived::default(),
        }
    }

    /// `[B, inputs]` to `[B, outputs]`.
    pub fn forward(&self, parameters: &Parameters, input: &Tensor) -> Tensor {
        let (weight, bias) = (&parameters[self.weight], &parameters[self.bias]);
        if !parameters.has_kernels() {
            return input.linear(weight, Some(bias));
        }
        let (input, (rows, inputs)) = (input.contiguous(), input.size2().expect("it is a matrix"));
        let packed =
            self.packed.get(parameters, || Packed::transposed(floats(weight), inputs as usize));
        let mut output = Tensor::empty([rows, bias.numel() as i64], FLOAT_CPU);
        matmul::product(
            floats_mut(&mut output),
            Start::Bias(floats(bias)),
            floats(&input),
            &packed,
        );
        let held = [&input, weight].map(Tensor::shallow_clone);
        autograd::attach(output, [&input, weight, bias], move |d_output| {
            backward(&held, &d_output.contiguous())
        })
    }
}

fn backward([input, weight]: &[Tensor; 2], d_output: &Tensor) -> [Option<Tensor>; 3] {
    let inputs = weight.size()[1];
    let d_input = input.requires_grad().then(|| {
        let (mut d_input, packed) =
            (Tensor::empty(input.size(), FLOAT_CPU), Packed::new(floats(weight), inputs as usize));
        matmul::product(floats_mut(&mut d_input), Start::Zero, floats(d_output), &packed);
        d_input
    });
    // Straight into the flat buffer, which saves autograd three passes over a matrix of that size.
    if weight.requires_grad() {
        let (sum, rows) = (&mut weight.grad(), input.size()[0] as usize);
        matmul::add_outer_products(floats_mut(sum), floats(d_output), floats(input), rows);
    }
    [d_input, None, Some(d_output.sum_dim_intlist(0, false, None))]
}
