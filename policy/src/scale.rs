//! The policy's half of a normaliser. The learner keeps the running statistics behind it.

use tch::Tensor;

use crate::parameters::{Layout, Parameters, Slot};

/// A mean and a standard deviation for each of `width` features. It starts as the identity.
#[derive(Clone, Debug)]
pub struct Scale {
    pub name: String,
    pub width: usize,
    mean: Slot,
    std: Slot,
}

impl Scale {
    pub(crate) fn new(layout: &mut Layout, of: &str, width: usize) -> Self {
        let name = format!("normalizer.{of}");
        Self {
            mean: layout.statistic(format!("{name}.mean"), &[width], 0.0),
            std: layout.statistic(format!("{name}.std"), &[width], 1.0),
            name,
            width,
        }
    }

    pub fn normalize(&self, parameters: &Parameters, raw: &Tensor) -> Tensor {
        (raw - &parameters[self.mean]) / &parameters[self.std]
    }

    pub fn denormalize(&self, parameters: &Parameters, normalized: &Tensor) -> Tensor {
        parameters[self.mean].addcmul(normalized, &parameters[self.std])
    }

    pub fn set(&self, parameters: &Parameters, mean: &Tensor, std: &Tensor) {
        parameters[self.mean].shallow_clone().copy_(mean);
        parameters[self.std].shallow_clone().copy_(std);
    }
}
