//! What differs from host to host, and how a config's envs are set up there.

use std::path::PathBuf;

use rand::{RngExt, SeedableRng};
use tch::Device;
use troupe_common::config::{Config, DeviceChoice};
use troupe_common::{MAX_ENVS_PER_ACTOR, MAX_EPISODES, SEED_LIMIT};
use troupe_policy::Rng;

use crate::envs::{Setup, Sizes};

#[derive(Clone)]
pub struct Site {
    pub python: Option<PathBuf>,
    pub data_root: Option<PathBuf>,
    /// Of inference.
    pub device: Device,
    /// Unset, the config's.
    pub env_devices: Option<Vec<String>>,
    pub cores: usize,
}

impl Site {
    pub(crate) fn for_training(&self, config: &Config, envs: usize) -> Setup {
        let Config { env, fleet, ppo, limits, .. } = config;
        let own_device = match self.device {
            Device::Cuda(index) => DeviceChoice::Cuda(index),
            _ => DeviceChoice::Cpu,
        };
        let devices = self.env_devices.as_ref().or(fleet.env_devices.as_ref());
        Setup {
            env: env.clone(),
            network: config.network.clone(),
            python: self.python.clone(),
            data_root: self.data_root.clone(),
            // One core is for inference.
            workers: fleet.workers.unwrap_or(self.cores - 1),
            devices: devices.cloned().unwrap_or(vec![own_device.to_string()]),
            sizes: Sizes {
                envs,
                max_group: ppo.batch,
                // On one core nothing can overlap, and one large group is cheaper than two small ones.
                min_groups: self.cores.min(2),
            },
            order: fleet.scene_order,
            limits: *limits,
            vector_size: None,
            may_grow: false,
            renders: false,
            later_split: config.split_evaluated_in_training().map(str::to_owned),
            is_foreground: false,
        }
    }

    /// One group, so that envs and inference take turns at all the cores.
    pub(crate) fn for_rounds(&self, config: &Config, envs: usize) -> Setup {
        Setup {
            workers: config.fleet.workers.unwrap_or(self.cores),
            sizes: Sizes { envs, max_group: usize::MAX, min_groups: 1 },
            may_grow: true,
            later_split: None,
            ..self.for_training(config, envs)
        }
    }
}

/// Each has its own seeds, apart from training's, so that a test does not replay what was learnt from.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Evaluation = 1,
    Collecting = 2,
}

impl Purpose {
    pub fn rng(self, seed: u64) -> Rng {
        let mut rng = Rng::seed_from_u64(seed);
        (0..self as u8).for_each(|_| rng.jump());
        rng
    }

    /// Envs count on from it. It is scattered, or seeds 0 and 1 would share nearly all episodes.
    pub fn first_seed(self, seed: u64) -> usize {
        self.rng(seed).random_range(0..SEED_LIMIT - MAX_EPISODES - MAX_ENVS_PER_ACTOR as u64)
            as usize
    }
}
