//! Dividing a machine's cores between a learner and its actors.

use troupe_common::config::FleetConfig;
use troupe_common::{MAX_ENVS_PER_ACTOR, even_split};

/// One thread of inference keeps about this many Python processes busy.
const CORES_PER_ACTOR: usize = 4;
/// A minibatch of the usual size is too small to share among more.
const MAX_LEARNER_THREADS: usize = 8;

/// Respects the process's affinity and its cgroup's quota.
pub fn available() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// For a process started by hand, which probably shares its machine with the other side.
pub fn half() -> usize {
    available().div_ceil(2)
}

#[derive(Debug, PartialEq)]
pub struct Division {
    pub learner: usize,
    pub actors: Vec<ActorShare>,
}

#[derive(Debug, PartialEq)]
pub struct ActorShare {
    pub cores: usize,
    pub envs: usize,
}

/// Hands out no more than `cores`, unless there are more processes than that, or the config asks.
pub fn divide(cores: usize, fleet: &FleetConfig, learner_has_gpu: bool) -> Division {
    let wanted = if learner_has_gpu { 1 } else { (cores / 2).min(MAX_LEARNER_THREADS) };
    let spare = cores.saturating_sub(fleet.actors.unwrap_or(1));
    let learner = fleet.learner_threads.unwrap_or(wanted.min(spare).max(1));
    let rest = cores.saturating_sub(learner).max(1);
    let fewest = fleet.envs.div_ceil(MAX_ENVS_PER_ACTOR);
    let actors = fleet.actors.unwrap_or(rest.div_ceil(CORES_PER_ACTOR).clamp(fewest, fleet.envs));
    let shares = even_split(rest, actors).zip(even_split(fleet.envs, actors));
    Division {
        learner,
        actors: shares.map(|(cores, envs)| ActorShare { cores: cores.max(1), envs }).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_core_and_every_env_is_handed_out_once() {
        for (cores, has_gpu) in (2..=128).flat_map(|cores| [(cores, false), (cores, true)]) {
            for actors in [None, Some(1), Some((cores - 1).min(64))] {
                let division =
                    divide(cores, &FleetConfig { actors, ..Default::default() }, has_gpu);
                assert_eq!(
                    division.learner
                        + division.actors.iter().map(|share| share.cores).sum::<usize>(),
                    cores
                );
                assert_eq!(division.actors.iter().map(|share| share.envs).sum::<usize>(), 64);
            }
        }
    }

    #[test]
    fn too_few_cores_give_each_process_one() {
        let division =
            divide(1, &FleetConfig { actors: Some(2), envs: 5, ..Default::default() }, false);
        let actors = [3, 2].map(|envs| ActorShare { cores: 1, envs }).into();
        assert_eq!(division, Division { learner: 1, actors });
    }
}
