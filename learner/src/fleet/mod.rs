//! Every decision about actors, as a state machine with no sockets and no clock.
//!
//! Callers report what happened through the `handle_*` methods, and then carry out what
//! [`Fleet::poll`] gives them.

mod ledger;
mod roster;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::rollout::{Credit, Rollout, Version};
use troupe_common::scenes::{Assignment, SceneError};
use troupe_common::schema::{SchemaError, Spaces};
use troupe_common::wire::{RolloutFormat, WireError};
use troupe_store::Checkpoint;

pub use self::ledger::{Grant, Ledger, Part};
use self::roster::Roster;

/// One connection of one actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lease(pub u64);

/// Why an actor is sent away.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it speaks protocol {0}, and the learner {ours}: run the same release on both", ours = troupe_proto::PROTOCOL)]
    OtherProtocol(u32),
    #[error("it holds no lease")]
    NoLease,
    #[error("it broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("an actor runs 1 to {MAX_ENVS_PER_ACTOR} envs")]
    EnvCount,
    #[error(
        "{0} of its envs step as one, which is more than a batch, so most of their work would be \
         dropped: set `ppo.batch` to {0}, or give the factory a `num_envs` parameter"
    )]
    LargeGroup(usize),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Scenes(#[from] SceneError),
    #[error("its factory lists scenes, but the run has none")]
    UnexpectedScenes,
    #[error("its env's spaces are not the run's: {0}")]
    OtherSpaces(SchemaError),
}

pub enum Effect {
    Assign(Lease, Assignment),
    Grant(Lease, Credit),
    /// The first actor is ready, so the network can be built. It comes once, before any batch.
    Begin {
        spaces: Box<Spaces>,
        scenes: Vec<String>,
    },
    Train(Vec<Part<Arc<Rollout>>>),
}

pub struct Fleet {
    config: Config,
    start: u32,
    roster: Roster,
    ledger: Ledger<Arc<Rollout>>,
    format: Option<Arc<RolloutFormat>>,
    has_begun: bool,
    /// No credit is granted until this many are ready, so that training starts on all scenes.
    quorum: usize,
    effects: VecDeque<Effect>,
}

impl Fleet {
    /// `version` is that of the first weights, and `quorum` the number of actors to wait for.
    pub fn new(
        config: &Config,
        checkpoint: Option<&Checkpoint>,
        version: Version,
        quorum: usize,
    ) -> Self {
        let scenes = checkpoint.map(|saved| saved.scenes.clone());
        let assignments = checkpoint.map_or(0, |saved| saved.counters.assignments);
        Self {
            config: config.clone(),
            start: version.start,
            roster: Roster::new(
                config.seed,
                config.env.scenes.clone(),
                scenes,
                assignments,
                quorum,
            ),
            ledger: Ledger::new(config.ppo.batch, config.ppo.max_lag, version.update),
            format: checkpoint
                .map(|saved| Arc::new(RolloutFormat::new(config, saved.spaces.clone()))),
            has_begun: false,
            quorum,
            effects: VecDeque::new(),
        }
    }

    /// Known once the spaces are.
    pub fn format(&self) -> Option<Arc<RolloutFormat>> {
        self.format.clone()
    }

    pub fn assignments(&self) -> u64 {
        self.roster.assignments()
    }

    pub fn take_dropped(&mut self) -> u64 {
        self.ledger.take_dropped()
    }

    /// No `envs` means the config's number.
    pub fn handle_hello(&mut self, name: String, envs: Option<usize>) -> Result<Lease, Refusal> {
        let envs = envs.unwrap_or(self.config.fleet.envs);
        check_env_count(envs)?;
        Ok(self.roster.join(name, envs))
    }

    pub fn handle_catalogue(&mut self, lease: Lease, catalogue: &[String]) -> Result<(), Refusal> {
        self.roster.seat(lease, catalogue)?;
        self.deal();
        Ok(())
    }

    pub fn handle_ready(
        &mut self,
        lease: Lease,
        assignment: u64,
        spaces: Spaces,
        groups: &[usize],
    ) -> Result<(), Refusal> {
        check_env_count(groups.iter().sum())?;
        groups.iter().try_for_each(|&envs| check_env_count(envs))?;
        if let Some(&envs) = groups.iter().find(|&&envs| envs > self.ledger.largest_group()) {
            return Err(Refusal::LargeGroup(envs));
        }
        if let Some(format) = &self.format {
            format.spaces.check_same(&spaces).map_err(Refusal::OtherSpaces)?;
        }
        let format = RolloutFormat::new(&self.config, spaces.clone());
        groups.iter().try_for_each(|&envs| format.check_group(envs))?;
        if !self.roster.mark_ready(lease, assignment)? {
            return Ok(());
        }
        self.format.get_or_insert(Arc::new(format));
        self.ledger.set_groups(lease, groups);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.effects.push_back(Effect::Begin {
                spaces: spaces.into(),
                scenes: self.roster.scenes().to_vec(),
            });
        }
        if self.roster.ready_count() >= self.quorum {
            self.quorum = 0;
        }
        Ok(())
    }

    pub fn handle_rollout(
        &mut self,
        lease: Lease,
        credit: u64,
        rollout: Rollout,
        now: Instant,
    ) -> Result<(), Refusal> {
        let Rollout { envs, version, .. } = rollout;
        if version.start != self.start {
            return Err(Refusal::Protocol("a rollout's weights are another learner's"));
        }
        let scenes = self.roster.scenes().len() as i32;
        if rollout.scene_ids.iter().any(|&id| id >= scenes) {
            return Err(Refusal::Protocol("a rollout's scene is not in the run"));
        }
        self.ledger.deliver(lease, credit, envs, version.update, Arc::new(rollout), now)
    }

    /// Gives the actor's name, unless it had left already.
    pub fn handle_departure(&mut self, lease: Lease) -> Option<String> {
        let name = self.roster.leave(lease)?;
        self.ledger.remove(lease);
        self.deal();
        Some(name)
    }

    pub fn handle_update(&mut self) {
        self.ledger.finish_update();
    }

    pub fn handle_tick(&mut self, now: Instant) {
        self.ledger.expire(now);
    }

    pub fn poll(&mut self, now: Instant) -> Option<Effect> {
        let effect =
            self.effects.pop_front().or_else(|| self.ledger.poll_batch().map(Effect::Train));
        if effect.is_some() || self.quorum > 0 {
            return effect;
        }
        let Grant { id, lease, group, update, .. } = self.ledger.poll_grant(now)?;
        Some(Effect::Grant(
            lease,
            Credit { id, group, version: Version { start: self.start, update } },
        ))
    }

    fn deal(&mut self) {
        for (lease, assignment) in self.roster.deal() {
            self.ledger.set_groups(lease, &[]);
            self.effects.push_back(Effect::Assign(lease, assignment));
        }
    }
}

fn check_env_count(envs: usize) -> Result<(), Refusal> {
    if (1..=MAX_ENVS_PER_ACTOR).contains(&envs) { Ok(()) } else { Err(Refusal::EnvCount) }
}
