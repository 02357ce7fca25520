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

    /// Copies of the mean and the standard deviation.
    pub(crate) fn get(&self, parameters: &Parameters) -> (Tensor, Tensor) {
        (parameters[self.mean].copy(), parameters[self.std].copy())
    }

    pub fn set(&self, parameters: &Parameters, mean: &Tensor, std: &Tensor) {
        parameters.view(self.mean).copy_(mean);
        parameters.view(self.std).copy_(std);
    }
}
