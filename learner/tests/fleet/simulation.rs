//! A fleet of made-up actors, whose time moves only when told to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use troupe_common::config::Config;
use troupe_common::rollout::{Credit, Outcome, Rollout, Score};
use troupe_common::scenes::{Assignment, Scene};
use troupe_common::space::Leaf;
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_common::wire::Ready;
use troupe_learner::fleet::{Effect, Fault, Fleet, Hello, Lease, Refusal, Start, TICK};
use troupe_store::Counters;

pub const RUN: &str = "this-run";

#[derive(Default)]
pub struct Actor {
    pub envs: usize,
    pub assignment: Option<Assignment>,
    pub credits: Vec<Credit>,
    pub is_frozen: bool,
    /// The ids of the assignments that it has yet to answer.
    pub unbuilt: Vec<u64>,
}

pub struct Simulation {
    pub fleet: Fleet,
    pub now: Instant,
    pub builds_at_once: bool,
    pub catalogue: Vec<Scene>,
    pub actors: BTreeMap<Lease, Actor>,
    /// Every assignment there has been, with its number of envs.
    pub history: Vec<(Assignment, usize)>,
    /// Everyone who has been asked for an evaluation, and every answer.
    pub examiners: Vec<Lease>,
    pub scores: Vec<Result<Score, String>>,
}

pub fn ready(assignment: u64, envs: usize) -> Ready {
    let choice = || Tree::Leaf(Leaf::Discrete { n: 2, start: 0 });
    let spaces =
        Spaces::try_from(SpaceTrees { has_mask: false, observation: choice(), action: choice() })
            .unwrap();
    let fingerprints = [("module rooms".to_owned(), "1".to_owned())].into();
    Ready { assignment, spaces, groups: vec![envs], fingerprints, episodes: Vec::new() }
}

impl Simulation {
    pub fn new(scenes: u32, settings: &str) -> Self {
        let config = Config::parse(&format!("env.factory = 'a:b'\n{settings}"), &[]).unwrap();
        let counters = Counters { run: RUN.into(), ..Default::default() };
        Self {
            fleet: Fleet::new(&config, &counters, None, Start::default()),
            now: Instant::now(),
            builds_at_once: true,
            catalogue: (0..scenes)
                .map(|id| Scene { id, name: format!("s{id}"), episodes: 1 })
                .collect(),
            actors: BTreeMap::new(),
            history: Vec::new(),
            examiners: Vec::new(),
            scores: Vec::new(),
        }
    }

    pub fn join(&mut self, envs: usize) -> Lease {
        self.try_join(Hello { envs: Some(envs), ..Default::default() }).unwrap()
    }

    pub fn try_join(&mut self, hello: Hello) -> Result<Lease, Refusal> {
        let envs = hello.envs.unwrap();
        let lease = self.fleet.handle_hello(hello)?;
        self.actors.insert(lease, Actor { envs, ..Default::default() });
        let seated =
            self.fleet.handle_catalogue(lease, &self.catalogue, &Default::default(), self.now);
        self.settle(lease, seated).map(|()| lease)
    }

    pub fn leave(&mut self, lease: Lease) -> Actor {
        assert!(self.fleet.handle_departure(lease, self.now).is_some());
        self.actors.remove(&lease).unwrap()
    }

    pub fn fail(&mut self, lease: Lease, scenes: &[u32]) -> Result<(), Refusal> {
        self.actors.get_mut(&lease).unwrap().unbuilt.clear();
        let fault = Fault { message: "boom".into(), scenes: scenes.to_vec(), host_works: true };
        let result = self.fleet.handle_fault(lease, fault, self.now);
        self.settle(lease, result)
    }

    /// Honours the actor's oldest credit, if it has one, with `steps` good steps in `scene`.
    pub fn deliver(&mut self, lease: Lease, steps: usize, scene: i32) {
        let actor = self.actors.get_mut(&lease).unwrap();
        if actor.credits.is_empty() {
            return;
        }
        let credit = actor.credits.remove(0);
        let rollout = Rollout {
            version: credit.version,
            envs: actor.envs,
            outcomes: vec![Outcome::Running; steps],
            scene_ids: vec![scene; steps],
            ..Default::default()
        };
        self.fleet.handle_rollout(lease, credit.id, rollout, Duration::ZERO, self.now).unwrap();
        self.flush();
    }

    /// Answers the actor's oldest open assignment, which may no longer be its latest.
    pub fn finish_build(&mut self, lease: Lease) {
        self.answer(lease);
        self.flush();
    }

    fn answer(&mut self, lease: Lease) {
        let actor = self.actors.get_mut(&lease).unwrap();
        if !actor.is_frozen && !actor.unbuilt.is_empty() {
            let ready = ready(actor.unbuilt.remove(0), actor.envs);
            self.fleet.handle_ready(lease, ready, self.now).unwrap();
        }
    }

    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            for (&lease, _) in self.actors.iter().filter(|(_, actor)| !actor.is_frozen) {
                self.fleet.handle_heartbeat(lease, Default::default()).unwrap();
            }
            for lease in self.fleet.handle_tick(self.now) {
                assert!(self.leave(lease).is_frozen);
            }
            self.flush();
        }
    }

    pub fn scenes_of(&self, lease: Lease) -> BTreeSet<u32> {
        let assignment = self.actors[&lease].assignment.iter();
        assignment.flat_map(|assignment| &assignment.scenes).map(|scene| scene.id).collect()
    }

    pub fn owned_scenes(&self) -> BTreeSet<u32> {
        self.actors.keys().flat_map(|&lease| self.scenes_of(lease)).collect()
    }

    fn settle(&mut self, lease: Lease, result: Result<(), Refusal>) -> Result<(), Refusal> {
        if result.is_err() {
            self.leave(lease);
        }
        self.flush();
        result
    }

    fn flush(&mut self) {
        while let Some(effect) = self.fleet.poll(self.now) {
            match effect {
                Effect::Assign(lease, assignment) => {
                    let actor = self.actors.get_mut(&lease).unwrap();
                    self.history.push((assignment.clone(), actor.envs));
                    actor.unbuilt.push(assignment.id);
                    actor.assignment = Some(assignment);
                    if self.builds_at_once {
                        self.answer(lease);
                    }
                }
                Effect::Grant(lease, credit) => {
                    self.actors.get_mut(&lease).unwrap().credits.push(credit)
                }
                Effect::Train(_) => self.fleet.handle_update(Duration::ZERO),
                Effect::Evaluate(lease) => self.examiners.push(lease),
                Effect::Evaluated(score) => self.scores.push(score),
                Effect::Begin { .. } => {}
            }
        }
    }
}
