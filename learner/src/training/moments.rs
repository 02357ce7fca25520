//! The running mean and variance behind a normaliser.

use tch::{Device, Kind, Tensor};
use troupe_policy::parameters::Parameters;
use troupe_policy::{Scale, host};

/// Keeps a feature that has never varied from dividing by zero.
const VARIANCE_FLOOR: f64 = 1e-12;

/// Float64, on the policy's device, over everything seen since the run began.
pub struct Moments {
    pub scale: Scale,
    pub count: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
}

impl Moments {
    pub fn new(scale: Scale, device: Device) -> Self {
        let zeros = |width: usize| Tensor::zeros([width as i64], (Kind::Double, device));
        Self { count: zeros(1), mean: zeros(scale.width), variance: zeros(scale.width), scale }
    }

    /// Takes in one or more `rows` of `samples`, `[B, ...]`, and gives the policy the new statistics.
    pub fn absorb(&mut self, samples: &Tensor, rows: &[usize], parameters: &Parameters) {
        let samples = samples.index_select(0, &host::indices(rows, samples.device()));
        let samples = samples.reshape([-1, self.scale.width as i64]).to_kind(Kind::Double);
        let added = samples.size()[0] as f64;
        let mean = samples.mean_dim(0, false, Kind::Double);
        let variance = (samples - &mean).square_().mean_dim(0, false, Kind::Double);

        // Chan et al.'s rule for merging the moments of two sets.
        self.count += added;
        let share = self.count.reciprocal() * added;
        let shift = mean - &self.mean;
        self.mean += &shift * &share;
        self.variance =
            (&self.variance + shift.square() * &share) * (1.0 - &share) + variance * share;

        self.scale.set(parameters, &self.mean, &(&self.variance + VARIANCE_FLOOR).sqrt());
    }
}
