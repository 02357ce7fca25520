//! Dividing a machine's cores between a learner and its actors.

use troupe_common::config::{CnnKind, Config, Memory};
use troupe_common::{MAX_ENVS_PER_ACTOR, even_split};

/// One thread of inference keeps about this many Python processes busy.
const CORES_PER_ACTOR: usize = 4;
/// A minibatch of the usual size is too small to share among more.
const MAX_LEARNER_THREADS: usize = 8;
/// From this width on, the network costs far more than most envs.
const MIN_HEAVY_HIDDEN: usize = 512;
/// Of hidden² × a minibatch's steps × epochs. From here on the learner lags behind an actor, and its
/// minibatches are large enough to share.
const MIN_SHARED_WORK: usize = 1 << 25;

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

/// Hands out no more than `cores`, unless there are more processes than that, the config asks, or a
/// busy learner needs a share of an actor's core.
pub fn divide(cores: usize, config: &Config) -> Division {
    let Config { fleet, network, ppo, .. } = config;
    let hidden = if network.memory == Memory::None { 0 } else { network.hidden };
    let is_heavy =
        hidden >= MIN_HEAVY_HIDDEN || !matches!(network.cnn, CnnKind::Auto | CnnKind::Small);
    let steps = ppo.batch.saturating_mul(ppo.rollout) / ppo.minibatches;
    let work = steps.saturating_mul(ppo.epochs).saturating_mul(hidden.pow(2));
    let spare = cores.saturating_sub(fleet.actors.unwrap_or(1));
    let wanted = match (config.device.gpu_index(), is_heavy) {
        (Some(_), _) => 1,
        // Training on a step is at least three times the arithmetic of acting.
        (None, true) => (3 * cores).div_ceil(4).min(spare + 1),
        (None, false) if work >= MIN_SHARED_WORK => (cores / 2).max(2).min(spare + 1),
        (None, false) => (cores / 2).min(spare),
    };
    let learner = fleet.learner_threads.unwrap_or(wanted.clamp(1, MAX_LEARNER_THREADS));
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

    fn config(settings: &str) -> Config {
        Config::parse(&format!("env.id = 'Unused-v0'\n{settings}"), &[]).unwrap()
    }

    #[test]
    fn a_heavy_network_gives_the_learner_three_quarters() {
        for config in ["network.hidden = 512", "network.cnn = 'resnet18'"].map(config) {
            assert_eq!([1, 2, 8, 64].map(|cores| divide(cores, &config).learner), [1, 2, 6, 8]);
        }
    }

    #[test]
    fn a_learner_with_much_to_do_has_two_threads_even_on_two_cores() {
        let busy = config("network.hidden = 128\nppo = { minibatches = 2, epochs = 2 }");
        assert_eq!([1, 2, 3, 8].map(|cores| divide(cores, &busy).learner), [1, 2, 2, 4]);
        for light in ["", "network = { memory = 'none', hidden = 600 }"] {
            assert_eq!(divide(2, &config(light)).learner, 1);
        }
    }

    #[test]
    fn every_core_and_every_env_is_handed_out_once() {
        for (cores, device) in (2..=128).flat_map(|cores| [(cores, "cpu"), (cores, "cuda:0")]) {
            let mut config = config(&format!("device = '{device}'"));
            for actors in [None, Some(1), Some((cores - 1).min(64))] {
                config.fleet.actors = actors;
                let division = divide(cores, &config);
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
        let division = divide(1, &config("fleet = { actors = 2, envs = 5 }"));
        let actors = [3, 2].map(|envs| ActorShare { cores: 1, envs }).into();
        assert_eq!(division, Division { learner: 1, actors });
    }
}
