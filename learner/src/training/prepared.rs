//! A batch as tensors, and the minibatches cut from it.

use tch::Tensor;
use troupe_policy::host::indices;

use super::loss::Targets;

/// A batch on the device. Rows are `[T * N]`, time-major.
pub struct Prepared {
    pub observations: Vec<Tensor>,
    /// `[N, S, H]`
    pub state: Tensor,
    pub mask: Vec<bool>,
    pub actions: Tensor,
    pub targets: Targets,
}

impl Prepared {
    /// A minibatch of whole sequences.
    pub fn select(&self, sequences: &[usize]) -> Prepared {
        let (envs, device) = (self.state.size()[0] as usize, self.state.device());
        let rows: Vec<usize> = (0..self.mask.len())
            .step_by(envs)
            .flat_map(|step| sequences.iter().map(move |env| step + env))
            .collect();
        let row_indices = indices(&rows, device);
        let pick = |column: &Tensor| column.index_select(0, &row_indices);
        let Targets { old_log_probs, old_values, advantages, returns, weights } = &self.targets;
        Prepared {
            observations: self.observations.iter().map(pick).collect(),
            state: self.state.index_select(0, &indices(sequences, device)),
            mask: rows.iter().map(|&row| self.mask[row]).collect(),
            actions: pick(&self.actions),
            targets: Targets {
                old_log_probs: pick(old_log_probs),
                old_values: pick(old_values),
                advantages: pick(advantages),
                returns: pick(returns),
                weights: pick(weights),
            },
        }
    }
}
