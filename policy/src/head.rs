//! From a summary of the past to the parameters of the [distribution](crate::distribution).

use tch::Tensor;
use troupe_common::spaces::{Role, Spaces};

use crate::distribution::MASKED;
use crate::encoder::join;
use crate::init::Init;
use crate::linear::Linear;
use crate::parameters::{Layout, Parameters, Slot};

/// Small, so that the first policy is close to uniform.
const GAIN: f64 = 0.01;

pub struct ActionHead {
    linear: Linear,
    options: i64,
    reals: i64,
    /// The same whatever the observation. Absent without reals.
    log_stds: Option<Slot>,
    /// Its place among the inputs.
    mask: Option<usize>,
}

impl ActionHead {
    pub fn new(layout: &mut Layout, width: usize, spaces: &Spaces, initial_std: f64) -> Self {
        let (options, reals) = (spaces.layout().options(), spaces.layout().reals.len());
        Self {
            linear: Linear::new(layout, "action_head", width, options + reals, GAIN),
            log_stds: (reals > 0).then(|| {
                layout.parameter(
                    "action_head.log_std".into(),
                    &[reals],
                    Init::Constant(initial_std.ln()),
                )
            }),
            options: options as i64,
            reals: reals as i64,
            mask: spaces.place_of(&Role::Mask),
        }
    }

    pub fn forward(&self, parameters: &Parameters, summary: &Tensor, inputs: &[Tensor]) -> Tensor {
        let output = self.linear.forward(parameters, summary);
        let means = || output.narrow(1, self.options, self.reals);
        let mut parts = match self.mask {
            Some(mask) => {
                let logits = output
                    .narrow(1, 0, self.options)
                    .masked_fill(&inputs[mask].logical_not(), f64::from(MASKED));
                [logits].into_iter().chain(self.log_stds.map(|_| means())).collect()
            }
            None => vec![output.shallow_clone()],
        };
        parts.extend(self.log_stds.map(|slot| parameters[slot].expand_as(&means())));
        join(parts)
    }
}
