//! Every decision about actors, as a state machine with no sockets and no clock.
//!
//! Callers report what happened through the `handle_*` methods, and then carry out what
//! [`Fleet::poll`] gives them. An actor whose event is refused is to be sent away, and its
//! departure reported.

mod blame;
mod exams;
mod ledger;
mod pace;
mod refusal;
mod roster;
mod survey;
mod terms;
mod usage;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::{Config, LimitsConfig};
use troupe_common::rollout::{Credit, Invalid, Rollout, Score, Version, Weights};
use troupe_common::scenes::{self, Assignment, Scene, SceneError};
use troupe_common::spaces::Spaces;
use troupe_common::times::Times;
use troupe_common::wire::{Fingerprints, Ready, RolloutFormat};
use troupe_store::{Checkpoint, Counters};

use self::blame::Blame;
pub use self::blame::{FIRST_BAN, Fault};
use self::exams::{Exam, Next};
pub use self::ledger::{Delivery, Grant, Ledger, Part};
pub use self::refusal::Refusal;
use self::roster::Roster;
pub use self::roster::{MAX_SETTLING_TIME, Member, SETTLING_TIME};
use self::terms::Terms;
use self::usage::Usage;

/// How often [`Fleet::handle_tick`] should be called.
pub const TICK: Duration = Duration::from_millis(50);
/// A longer gap between ticks means that the learner stood still, which is no actor's fault.
const LONGEST_TICK: Duration = Duration::from_millis(250);
/// The part of a lease that an actor may be silent for. The rest is for moving its scenes.
const SILENCE_SHARE: f64 = 0.75;

/// One connection of one actor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lease(pub u64);

#[derive(Default)]
pub struct Hello {
    pub name: String,
    /// `None` means the config's number.
    pub envs: Option<usize>,
    /// Whether the learner's own `troupe train` started it.
    pub is_local: bool,
    /// The run that it comes back to, and what it had there.
    pub held: Option<(String, Assignment)>,
}

pub enum Effect {
    Assign(Lease, Assignment),
    Grant(Lease, Credit),
    /// The first actor is ready, so the network can be built. It comes once, before any batch.
    Begin {
        spaces: Box<Spaces>,
        scenes: Vec<Scene>,
    },
    Train(Vec<Part<Arc<Rollout>>>),
    Evaluate(Lease),
    /// It comes once for each [`Fleet::request_evaluation`]. An error is the last failure.
    Evaluated(Result<Score, String>),
}

/// What has gone wrong since it was last taken.
#[derive(Default)]
pub struct Tally {
    pub dropped_sequences: u64,
    pub env_failures: u64,
    pub invalid: Invalid,
}

#[derive(Clone, Copy, Default)]
pub struct Start {
    /// Training waits until this many actors are ready, so that it starts on all scenes.
    pub quorum: usize,
    /// Whether the first actor may have other code or data than the checkpoint.
    pub accepts_env_change: bool,
}

pub struct Fleet {
    config: Config,
    run: String,
    start: u32,
    terms: Terms,
    roster: Roster,
    ledger: Ledger<Arc<Rollout>>,
    blame: Blame,
    exam: Option<Exam>,
    tally: Tally,
    usage: Usage,
    has_begun: bool,
    is_paused: bool,
    quorum: usize,
    last_tick: Option<Instant>,
    effects: VecDeque<Effect>,
}

impl Fleet {
    /// `counters` already count this start.
    pub fn new(
        config: &Config,
        counters: &Counters,
        saved: Option<&Checkpoint>,
        Start { quorum, accepts_env_change }: Start,
    ) -> Self {
        Self {
            config: config.clone(),
            run: counters.run.clone(),
            start: counters.starts,
            terms: Terms::new(config, saved, accepts_env_change),
            roster: Roster::new(config, counters.seeds, quorum),
            ledger: Ledger::new(config.ppo.batch, config.ppo.max_lag, counters.update),
            blame: Blame::default(),
            exam: None,
            tally: Tally::default(),
            usage: Usage::default(),
            has_begun: false,
            is_paused: false,
            quorum,
            last_tick: None,
            effects: VecDeque::new(),
        }
    }

    pub fn handle_hello(
        &mut self,
        Hello { name, envs, is_local, held }: Hello,
    ) -> Result<Lease, Refusal> {
        let Config { fleet, limits, .. } = &self.config;
        let envs = envs.unwrap_or(fleet.envs);
        let most = fleet.actors.filter(|_| fleet.lockstep).unwrap_or(limits.actors);
        match held {
            Some((run, _)) if run != self.run => {
                Err(Refusal::OtherRun { theirs: run, ours: self.run.clone() })
            }
            _ if !(1..=MAX_ENVS_PER_ACTOR).contains(&envs) => Err(Refusal::EnvCount),
            _ if self.members().len() >= most => Err(Refusal::Full(most)),
            _ => Ok(self.roster.join(name, envs, is_local, held.map(|(_, assignment)| assignment))),
        }
    }

    pub fn handle_heartbeat(&mut self, lease: Lease, times: Times) -> Result<(), Refusal> {
        self.usage.note_times(lease, times);
        self.roster.hear_from(lease).map(drop)
    }

    pub fn handle_catalogue(
        &mut self,
        lease: Lease,
        catalogue: &[Scene],
        fingerprints: &Fingerprints,
        now: Instant,
    ) -> Result<(), Refusal> {
        let envs = self.roster.hear_from(lease)?.envs + self.roster.seated_envs();
        self.terms.check_catalogue(&self.config, catalogue, fingerprints)?;
        let scenes = self.terms.scenes().len();
        // A known fleet is judged whole, so that the error has its real size.
        let envs = if self.quorum > 1 { envs.max(self.config.fleet.envs) } else { envs };
        if self.config.fleet.strict_scenes && scenes < envs {
            return Err(SceneError::TooFew { scenes, envs }.into());
        }
        self.roster.seat(lease, scenes > 0, now)
    }

    pub fn handle_ready(
        &mut self,
        lease: Lease,
        mut ready: Ready,
        now: Instant,
    ) -> Result<(), Refusal> {
        ready.spaces =
            ready.spaces.for_network(&self.config.network).map_err(Refusal::OtherSpaces)?;
        let member = self.roster.hear_from(lease)?;
        if ready.groups.iter().sum::<usize>() > member.envs
            || !(member.groups.is_empty() || member.groups == ready.groups)
        {
            return Err(Refusal::Protocol("its groups have changed, or outnumber its envs"));
        }
        if let Some(&envs) = ready.groups.iter().find(|&&envs| envs > self.ledger.largest_group()) {
            return Err(Refusal::LargeGroup(envs));
        }
        (member.groups, member.episodes) = (ready.groups.clone(), ready.episodes.clone());
        if !self.roster.mark_ready(lease, ready.assignment, now)? {
            return Ok(());
        }
        self.terms.check_ready(&self.config, &ready)?;
        self.ledger.open(lease, &ready.groups);
        self.usage.add(lease);
        if !std::mem::replace(&mut self.has_begun, true) {
            let (spaces, scenes) = (ready.spaces.into(), self.terms.scenes().to_vec());
            self.effects.push_back(Effect::Begin { spaces, scenes });
        }
        if self.quorum > 0 && self.roster.ready_count() >= self.quorum {
            self.quorum = 0;
            if self.config.fleet.lockstep {
                let members = self.roster.members();
                self.ledger.fix_order(|lease| members[&lease].first_index().unwrap_or(0));
            }
        }
        Ok(())
    }

    pub fn handle_fault(
        &mut self,
        lease: Lease,
        fault: Fault,
        now: Instant,
    ) -> Result<(), Refusal> {
        let all = self.terms.scenes();
        let is_assigned = self.roster.hear_from(lease)?.first_index().is_some();
        if !is_assigned || fault.scenes.iter().any(|&id| id as usize >= all.len()) {
            return Err(Refusal::Protocol("a Fault has no assignment, or an unknown scene"));
        }
        self.tally.env_failures += 1;
        let banned = self.blame.charge(lease, &fault, all.len(), now);
        if self.blame.failures(lease) >= self.config.limits.failures {
            let cleared = self.blame.withdraw_accusations(lease);
            self.try_again(&cleared, now);
            return Err(Refusal::KeepsFailing(fault.message));
        }
        for &id in &banned {
            let scene = &all[id as usize].name;
            tracing::warn!(scene, "scene {scene:?} keeps failing, and is set aside");
        }
        // The actor waits for new seeds, whether or not its scenes change.
        let held = self.members()[&lease].scenes();
        if held.iter().any(|scene| self.blame.is_aside(scene.id)) {
            self.roster.hear_from(lease)?.is_straggler = false;
            self.deal();
        } else {
            let assignment = self.roster.assign(lease, held.to_vec());
            self.send(lease, assignment);
            if !banned.is_empty() {
                self.roster.deal_by(now);
            }
        }
        Ok(())
    }

    /// `held` is how long the actor had the credit.
    pub fn handle_rollout(
        &mut self,
        lease: Lease,
        credit: u64,
        rollout: Rollout,
        held: Duration,
        now: Instant,
    ) -> Result<(), Refusal> {
        let member = self.roster.hear_from(lease)?;
        if rollout.version.start != self.start {
            return Err(Refusal::Protocol("a rollout's weights are another learner's"));
        }
        let scenes = self.terms.scenes().len() as i32;
        if rollout.scene_ids.iter().any(|&id| id >= scenes) {
            return Err(Refusal::Protocol("a rollout's scene is not in the run"));
        }
        let rollout = Arc::new(rollout);
        let (envs, update) = (rollout.envs, rollout.version.update);
        let Delivery { is_on_time, wait, lag } =
            self.ledger.deliver(lease, credit, envs, update, rollout.clone(), now)?;

        let steps = rollout.transition_scenes().count();
        self.usage.note_rollout(lease, steps, lag, wait.saturating_sub(held));
        member.has_worked |= steps > 0;
        self.blame.credit(lease, rollout.transition_scenes());
        if let Invalid { count: count @ 1.., first } = &rollout.invalid {
            let first = format!("actor {}: {first}", member.name);
            self.tally.invalid.add(&Invalid { count: *count, first });
        }
        self.roster.note_rollout(lease, is_on_time, now);
        Ok(())
    }

    /// Gives the member, unless it had left already.
    pub fn handle_departure(&mut self, lease: Lease, now: Instant) -> Option<Member> {
        let member = self.roster.leave(lease, now)?;
        self.ledger.remove(lease);
        self.blame.forget(lease);
        self.usage.remove(lease);
        if let Some(exam) = self.exam_of(lease) {
            exam.fail(format!("actor {} left", member.name));
        }
        if self.members().is_empty() && self.terms.forget_unproven() {
            self.blame = Blame::default();
        }
        Some(member)
    }

    /// Only once the last one has been answered.
    pub fn request_evaluation(&mut self, weights: Weights) {
        self.exam = Some(Exam::new(weights));
    }

    pub fn evaluation_weights(&mut self, lease: Lease) -> Result<Weights, Refusal> {
        self.exam_of(lease).map(|exam| exam.weights.clone()).ok_or(Refusal::NoLease)
    }

    pub fn handle_evaluated(
        &mut self,
        lease: Lease,
        score: Result<Score, String>,
    ) -> Result<(), Refusal> {
        let name = self.roster.hear_from(lease)?.name.clone();
        let exam = self.exam_of(lease).ok_or(Refusal::Protocol("Evaluated answers no job"))?;
        match score {
            Err(cause) => exam.fail(format!("actor {name}: {cause}")),
            score => self.end_exam(score),
        }
        Ok(())
    }

    pub fn handle_update(&mut self, took: Duration) {
        self.ledger.finish_update(took);
        self.usage.note_update();
    }

    /// While it is paused no credit is granted and no batch cut. Rollouts that still come are kept.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Gives the actors whose leases have expired.
    pub fn handle_tick(&mut self, now: Instant) -> Vec<Lease> {
        self.ledger.expire(now);
        let released = self.blame.release(now);
        self.try_again(&released, now);
        // No call of an env may take this long, so such an actor is stuck somewhere else.
        let LimitsConfig { reset_seconds, step_seconds, .. } = self.config.limits;
        let stuck =
            Duration::try_from_secs_f64(reset_seconds + step_seconds).unwrap_or(Duration::MAX);
        for lease in self.ledger.overdue_for(now, |_| stuck) {
            if self.members()[&lease].is_ready {
                self.roster.set_straggler(lease, true, now);
            }
        }
        let passed = self.last_tick.replace(now).map_or(Duration::ZERO, |then| now - then);
        self.usage.tick(passed);
        let limit = Duration::from_secs_f64(self.config.limits.lease_seconds * SILENCE_SHARE);
        self.roster.add_silence(passed.min(LONGEST_TICK), limit)
    }

    pub fn poll(&mut self, now: Instant) -> Option<Effect> {
        if self.roster.is_deal_due(now) {
            self.deal();
        }
        match self.exam.as_mut().and_then(|exam| exam.poll(self.roster.members())) {
            Some(Next::Ask(lease)) => self.effects.push_back(Effect::Evaluate(lease)),
            Some(Next::GiveUp(cause)) => self.end_exam(Err(cause)),
            None => {}
        }
        let is_running = !self.is_paused && self.quorum == 0;
        let effect = self
            .effects
            .pop_front()
            .or_else(|| is_running.then(|| self.ledger.poll_batch())?.map(Effect::Train));
        self.usage.note_learner(is_running.then(|| self.ledger.has_batch_out()), now);
        if effect.is_some() || !is_running {
            return effect;
        }
        let Grant { id, lease, group, update, .. } = self.ledger.poll_grant(now)?;
        let version = Version { start: self.start, update };
        Some(Effect::Grant(lease, Credit { id, group, version }))
    }

    pub fn members(&self) -> &BTreeMap<Lease, Member> {
        self.roster.members()
    }

    /// Known once the spaces are.
    pub fn format(&self) -> Option<Arc<RolloutFormat>> {
        self.terms.format.clone()
    }

    pub fn fingerprints(&self) -> &Fingerprints {
        &self.terms.fingerprints
    }

    pub fn seeds_used(&self) -> u64 {
        self.roster.seeds_used()
    }

    pub fn scenes_aside(&self) -> impl Iterator<Item = &Scene> {
        self.terms.scenes().iter().filter(|scene| self.blame.is_aside(scene.id))
    }

    pub fn take_tally(&mut self) -> Tally {
        Tally { dropped_sequences: self.ledger.take_dropped(), ..std::mem::take(&mut self.tally) }
    }

    fn exam_of(&mut self, lease: Lease) -> Option<&mut Exam> {
        self.exam.as_mut().filter(|exam| exam.examiner == Some(lease))
    }

    fn end_exam(&mut self, score: Result<Score, String>) {
        self.exam = None;
        self.effects.push_back(Effect::Evaluated(score));
    }

    fn try_again(&mut self, scenes: &[u32], now: Instant) {
        for &id in scenes {
            let scene = &self.terms.scenes()[id as usize].name;
            tracing::info!(scene, "trying scene {scene:?} again");
            self.roster.deal_by(now);
        }
    }

    fn deal(&mut self) {
        let Config { fleet, seed, .. } = &self.config;
        let mut playable = scenes::arrange(self.terms.scenes().to_vec(), fleet.scene_order, *seed);
        playable.retain(|scene| !self.blame.is_aside(scene.id));
        for (lease, assignment) in self.roster.deal(&playable) {
            self.send(lease, assignment);
        }
    }

    fn send(&mut self, lease: Lease, assignment: Assignment) {
        self.ledger.pause(lease);
        self.effects.push_back(Effect::Assign(lease, assignment));
    }
}
