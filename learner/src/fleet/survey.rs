//! The fleet, as those who ask about the run see it.

use troupe_query::survey::{Actor, ActorState, State, Survey};

use super::{Fleet, Lease, Member};

impl Fleet {
    /// The run's seconds and its last failure are left empty.
    pub fn survey(&self) -> Survey {
        let state = match self.is_paused {
            true => State::Paused,
            false if self.quorum > 0 || self.roster.ready_count() == 0 => State::Waiting,
            false => State::Training,
        };
        Survey {
            state,
            seconds: 0.0,
            last_failure: None,
            learner_busy: if state == State::Training { self.usage.learner_busy() } else { 0.0 },
            actors: self
                .members()
                .iter()
                .map(|(&lease, member)| self.describe(lease, member))
                .collect(),
            scenes: self.terms.shared_scenes(),
            set_aside: self.blame.scenes_aside(),
        }
    }

    fn describe(&self, lease: Lease, member: &Member) -> Actor {
        let mut scenes: Vec<_> = member.scenes().iter().map(|scene| scene.id).collect();
        // The repeats in a share are side by side.
        scenes.dedup();
        let mut usage = self.usage.of_actor(lease, member.groups.len());
        if self.is_paused {
            usage = Default::default();
        }
        Actor {
            lease: lease.0,
            name: member.name.clone(),
            state: match member {
                Member { is_ready: false, .. } => ActorState::Building,
                Member { is_straggler: true, .. } => ActorState::Late,
                _ => ActorState::Ready,
            },
            envs: member.envs,
            scenes,
            usage,
        }
    }
}
