//! Copies of the policy. A rollout keeps one version throughout, so several may be alive at once.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Result, ensure};
use tch::{Device, Kind, Tensor};
use troupe_common::config::NetworkConfig;
use troupe_common::rollout::{Version, Weights};
use troupe_common::spaces::Spaces;
use troupe_policy::{Policy, Step};

/// A policy whose weights stay put for as long as anyone holds it.
pub struct Snapshot {
    pub version: Version,
    policy: RefCell<Policy>,
}

impl Snapshot {
    pub fn new(version: Version, policy: Policy) -> Rc<Self> {
        Rc::new(Self { version, policy: RefCell::new(policy) })
    }

    pub fn zero_state(&self, envs: usize) -> Tensor {
        let policy = self.policy.borrow();
        Tensor::zeros(policy.state_shape(envs), (Kind::Float, policy.device()))
    }

    pub fn step(&self, leaves: &[impl AsRef<[u8]>], state: &Tensor, mask: &[bool]) -> Step {
        self.policy.borrow_mut().step_on_bytes(leaves, state, mask)
    }
}

/// How actions are chosen.
#[derive(Clone)]
pub enum Behaviour {
    Sampled(Rc<Snapshot>),
    Greedy(Rc<Snapshot>),
    /// Uniformly. Values are zero, and memory stays empty.
    Random,
}

impl Behaviour {
    pub fn of(snapshot: Rc<Snapshot>, is_greedy: bool) -> Self {
        if is_greedy { Self::Greedy(snapshot) } else { Self::Sampled(snapshot) }
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Sampled(snapshot) | Self::Greedy(snapshot) => Some(snapshot),
            Self::Random => None,
        }
    }
}

pub struct Policies {
    network: NetworkConfig,
    spaces: Spaces,
    device: Device,
    /// At most one more than there are rollouts under way.
    snapshots: Vec<Rc<Snapshot>>,
}

impl Policies {
    pub fn new(network: NetworkConfig, spaces: Spaces, device: Device) -> Self {
        Self { network, spaces, device, snapshots: Vec::new() }
    }

    /// A snapshot of `weights`, in the memory of one that is no longer held if there is any.
    pub fn load(&mut self, weights: &Weights) -> Result<Rc<Snapshot>> {
        if let Some(loaded) = self.snapshots.iter().find(|s| s.version == weights.version) {
            return Ok(loaded.clone());
        }
        let spare = self.snapshots.iter().position(|snapshot| Rc::strong_count(snapshot) == 1);
        let policy = match spare.and_then(|index| Rc::into_inner(self.snapshots.swap_remove(index)))
        {
            Some(snapshot) => snapshot.policy.into_inner(),
            None => Policy::new(&self.network, &self.spaces, self.device)?,
        };
        let mut flat = policy.parameters().flat();
        ensure!(
            weights.data.len() == flat.numel() * size_of::<f32>(),
            "the learner's weights do not fit this actor's network: run the same release on both"
        );
        flat.copy_(&Tensor::from_data_size(&weights.data, &flat.size(), Kind::Float));
        let snapshot = Snapshot::new(weights.version, policy);
        self.snapshots.push(snapshot.clone());
        Ok(snapshot)
    }
}
