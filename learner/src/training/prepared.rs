//! A batch as tensors, and the minibatches cut from it.

use tch::{Kind, Tensor};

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
    /// The state, and then all that have a row for each step.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let Targets { old_log_probs, old_values, advantages, returns, weights } = &self.targets;
        let Self { state, mask, actions, .. } = self;
        [state, mask, actions, old_log_probs, old_values, advantages, returns, weights]
            .into_iter()
            .chain(&self.observations)
    }

    /// A minibatch of whole `sequences`, from a batch's [`Self::tensors`].
    pub fn select(tensors: &[&Tensor], sequences: &Tensor) -> Self {
        let [envs, rows] = [0, 1].map(|place| tensors[place].size()[0]);
        let starts = Tensor::arange_start_step(0, rows, envs, (Kind::Int64, sequences.device()));
        let rows = (starts.unsqueeze(1) + sequences).view([-1]);
        let mut columns = tensors[1..].iter().map(|column| column.index_select(0, &rows));
        let [mask, actions, old_log_probs, old_values, advantages, returns, weights] =
            std::array::from_fn(|_| columns.next().expect("a batch has them all"));
        Self {
            observations: columns.collect(),
            state: tensors[0].index_select(0, sequences),
            mask,
            actions,
            targets: Targets { old_log_probs, old_values, advantages, returns, weights },
        }
    }
}
