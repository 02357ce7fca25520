//! A trainer's state as a checkpoint's named arrays.

use std::collections::BTreeMap;

use anyhow::Result;
use rand::SeedableRng;
use tch::{Kind, Tensor};
use troupe_common::space::{Array, DType};
use troupe_policy::{Rng, host};
use troupe_store::POLICY_PREFIX;

use super::Trainer;
use super::adam::Adam;

const ADAM_STEPS: &str = "adam.steps";
const RNG: &str = "rng";
/// What another run's normalisers count for.
const INHERITED_BATCHES: f64 = 10.0;

impl Trainer {
    pub fn save(&self) -> BTreeMap<String, Array> {
        let tensors = self
            .tensors(&Tensor::from(self.adam.steps as f64), &Tensor::from_slice(&self.rng.state()));
        let array = |tensor: &Tensor| Array {
            dtype: dtype_of(tensor),
            shape: shape_of(tensor),
            data: host::to_bytes(tensor).into(),
        };
        tensors.into_iter().map(|(name, tensor)| (name, array(&tensor))).collect()
    }

    pub fn restore(&mut self, arrays: &BTreeMap<String, Array>) -> Result<()> {
        let (steps, rng) = (Tensor::from(0f64), Tensor::from_slice(&self.rng.state()));
        for (name, mut tensor) in self.tensors(&steps, &rng) {
            host::fill(&mut tensor, arrays, &name)?;
        }
        self.adam.steps = steps.double_value(&[]) as u64;
        self.rng = Rng::from_seed(host::to_vec(&rng).try_into().expect("its shape was checked"));
        Ok(())
    }

    /// Takes another run's weights and normalisers, wherever their names and shapes are this one's.
    /// Gives the names of the weights that were taken, and of those that were not.
    pub fn inherit(&mut self, arrays: &BTreeMap<String, Array>) -> [Vec<String>; 2] {
        let (mut taken, mut new) = (Vec::new(), Vec::new());
        for (name, mut tensor) in self.tensors(&Tensor::new(), &Tensor::new()) {
            if let Some(own) = name.strip_prefix(POLICY_PREFIX) {
                let fits = host::fill(&mut tensor, arrays, &name).is_ok();
                if fits { &mut taken } else { &mut new }.push(own.to_owned());
            } else if name.starts_with("normalizer.") {
                let _ = host::fill(&mut tensor, arrays, &name);
            }
        }
        // So that a new task's own scale soon takes over.
        let batch = (self.config.batch * self.config.rollout) as f64;
        let observed = self.observation_moments.iter_mut().map(|(_, moments)| moments);
        for moments in observed.chain(&mut self.return_moments) {
            moments.count = moments.count.clamp_max(INHERITED_BATCHES * batch);
        }
        [taken, new]
    }

    /// Views of everything that is saved. The caller holds the two parts that are not tensors.
    fn tensors(&self, adam_steps: &Tensor, rng: &Tensor) -> Vec<(String, Tensor)> {
        let mut tensors = vec![
            (ADAM_STEPS.to_owned(), adam_steps.shallow_clone()),
            (RNG.to_owned(), rng.shallow_clone()),
        ];
        let parameters = self.policy.parameters();
        for entry in parameters.entries() {
            tensors
                .push((format!("{POLICY_PREFIX}{}", entry.name), entry.view(&parameters.flat())));
            if entry.is_trained {
                let Adam { mean, mean_square, peak, .. } = &self.adam;
                for (part, flat) in [("mean", mean), ("mean_square", mean_square), ("peak", peak)] {
                    tensors.push((format!("adam.{part}.{}", entry.name), entry.view(flat)));
                }
            }
        }
        for moments in
            self.observation_moments.iter().map(|(_, moments)| moments).chain(&self.return_moments)
        {
            for (part, tensor) in [
                ("count", &moments.count),
                ("mean", &moments.mean),
                ("variance", &moments.variance),
            ] {
                tensors.push((format!("{}.{part}", moments.scale.name), tensor.shallow_clone()));
            }
        }
        tensors
    }
}

fn shape_of(tensor: &Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|size| size as usize).collect()
}

fn dtype_of(tensor: &Tensor) -> DType {
    match tensor.kind() {
        Kind::Float => DType::Float32,
        Kind::Double => DType::Float64,
        Kind::Uint8 => DType::Uint8,
        other => unreachable!("a trainer holds no {other:?}"),
    }
}
