//! A convolutional layer.

use std::sync::Arc;

use tch::Tensor;
use tch::kind::FLOAT_CPU;
use troupe_kernels::convolution::{Plan, Shape};
use troupe_kernels::{LANES, autograd};

use super::maps::{channels_last, empty_maps};
use crate::host::{floats, floats_mut, sizes};
use crate::parameters::{Derived, Parameters, Slot};

const STRIP: i64 = LANES as i64;

pub struct Convolution {
    weight: Slot,
    bias: Option<Slot>,
    shape: Shape,
    /// Absent for a number of outputs that the kernel cannot give.
    plan: Option<Arc<Plan>>,
    /// The weights in the kernel's order, and the bias or zeros.
    packed: Derived<[Tensor; 2]>,
}

impl Convolution {
    pub fn new(weight: Slot, bias: Option<Slot>, shape: Shape) -> Self {
        let plan = shape.outputs.is_multiple_of(LANES).then(|| Plan::new(shape).into());
        Self { weight, bias, shape, plan, packed: Derived::default() }
    }

    /// `maps` are `[B, C, H, W]`.
    pub fn forward(&self, parameters: &Parameters, maps: &Tensor) -> Tensor {
        let Shape { inputs, outputs, stride, padding, .. } = self.shape;
        let (weight, bias) = (&parameters[self.weight], self.bias.map(|bias| &parameters[bias]));
        let fits =
            parameters.has_kernels() && (inputs.is_multiple_of(LANES) || !maps.requires_grad());
        let Some(plan) = self.plan.clone().filter(|_| fits) else {
            return maps.conv2d(weight, bias, [stride as i64; 2], [padding as i64; 2], [1; 2], 1);
        };
        let packed = self.packed.get(parameters, || {
            let by_strip = weight.detach().unflatten(0, [-1, STRIP]).permute([0, 3, 4, 2, 1]);
            let bias =
                bias.map_or_else(|| Tensor::zeros([outputs as i64], FLOAT_CPU), Tensor::detach);
            [by_strip.contiguous(), bias]
        });
        let [weights, shift] = &*packed;
        let (input, output) =
            (channels_last(maps), empty_maps(maps, outputs, self.shape.output_sides()));
        plan.forward(
            floats_mut(&mut channels_last(&output)),
            floats(&input),
            floats(weights),
            floats(shift),
        );
        let (held, passes_on) = ([input, weight.detach()], maps.requires_grad());
        autograd::attach(output, [maps, weight, bias.unwrap_or(shift)], move |d_output| {
            backward(&plan, &held, &channels_last(d_output), passes_on)
        })
    }
}

fn backward(
    plan: &Plan,
    [input, weight]: &[Tensor; 2],
    d_output: &Tensor,
    passes_on: bool,
) -> [Option<Tensor>; 3] {
    let Shape { height, width, inputs, outputs, kernel, .. } = plan.shape;
    let d_input = passes_on.then(|| {
        let weights = weight.unflatten(1, [-1, STRIP]).permute([3, 4, 1, 0, 2]).contiguous();
        let d_input = empty_maps(input, inputs, [height, width]);
        plan.input_gradient(
            floats_mut(&mut channels_last(&d_input)),
            floats(d_output),
            floats(&weights),
        );
        d_input
    });
    let (d_weight, d_bias) = plan.weight_gradient(floats(input), floats(d_output));
    let d_weight =
        Tensor::from_slice(&d_weight).view(&sizes(&[kernel, kernel, inputs, outputs])[..]);
    [d_input, Some(d_weight.permute([3, 2, 0, 1])), Some(Tensor::from_slice(&d_bias))]
}
