//! A batch as tensors, and the minibatches cut from it.

use tch::Tensor;
use troupe_policy::host::indices;

use super::loss::Targets;

/// A batch on the device. Rows are `[T * N]`, time-major.
pub struct Prepared {
    pub observations: Vec<Tensor>,
    /// `[N, S, H]`
    pub state: Tensor,
    pub mask: Tensor,
    pub actions: Tensor,
    pub targets: Targets,
}

impl Prepared {
    /// A minibatch of whole sequences, as the plain list that a CUDA graph takes.
    pub fn select(&self, sequences: &[usize]) -> Vec<Tensor> {
        let Self { observations, state, mask, actions, targets } = self;
        let Targets { old_log_probs, old_values, advantages, returns, weights } = targets;
        let rows: Vec<usize> = (0..mask.numel())
            .step_by(state.size()[0] as usize)
            .flat_map(|step| sequences.iter().map(move |env| step + env))
            .collect();
        let [sequences, rows] = [sequences, &rows].map(|list| indices(list, state.device()));
        let columns = [mask, actions, old_log_probs, old_values, advantages, returns, weights];
        let picked = columns.into_iter().chain(observations).map(|all| all.index_select(0, &rows));
        [state.index_select(0, &sequences)].into_iter().chain(picked).collect()
    }

    /// From what [`Self::select`] gives.
    pub fn from_list(list: &[Tensor]) -> Self {
        let (columns, observations) = list.split_first_chunk().expect("the list is whole");
        let [state, mask, actions, old_log_probs, old_values, advantages, returns, weights] =
            columns.each_ref().map(Tensor::shallow_clone);
        Self {
            observations: observations.iter().map(Tensor::shallow_clone).collect(),
            state,
            mask,
            actions,
            targets: Targets { old_log_probs, old_values, advantages, returns, weights },
        }
    }
}
