//! A layer of group normalisation.

use tch::Tensor;
use troupe_kernels::group_norm::Shape;
use troupe_kernels::{LANES, autograd};

use super::maps::{channels_last, empty_maps};
use crate::host::{floats, floats_mut};
use crate::parameters::{Parameters, Slot};

pub const NORM_EPSILON: f64 = 1e-5;

pub struct GroupNorm {
    pub weight: Slot,
    pub bias: Slot,
    pub groups: i64,
    /// C, H and W.
    pub shape: [usize; 3],
}

impl GroupNorm {
    pub fn forward(&self, parameters: &Parameters, maps: &Tensor) -> Tensor {
        let (weight, bias) = (&parameters[self.weight], &parameters[self.bias]);
        let [channels, height, width] = self.shape;
        if !parameters.has_kernels() || !channels.is_multiple_of(LANES) {
            return maps.group_norm(self.groups, Some(weight), Some(bias), NORM_EPSILON, false);
        }
        let (pixels, groups, epsilon) = (height * width, self.groups as usize, NORM_EPSILON as f32);
        let shape = Shape { pixels, channels, groups, epsilon };
        let (input, output) = (channels_last(maps), empty_maps(maps, channels, [height, width]));
        let moments = shape.forward(
            floats_mut(&mut channels_last(&output)),
            floats(&input),
            [weight, bias].map(floats),
        );
        let held = weight.detach();
        autograd::attach(output, [maps, weight, bias], move |d_output| {
            let d_input = empty_maps(&input, channels, [height, width]);
            let by_image = shape.backward(
                floats_mut(&mut channels_last(&d_input)),
                floats(&channels_last(d_output)),
                floats(&input),
                floats(&held),
                &moments,
            );
            let sums = Tensor::from_slice(&by_image)
                .view([-1, 2, channels as i64])
                .sum_dim_intlist(0, false, None);
            [d_input, sums.get(0), sums.get(1)].map(Some)
        })
    }
}
