//! What runs some of an actor's envs: a Python process, a thread, or the actor's own thread.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troupe_common::config::LimitsConfig;
use troupe_common::rollout::{Frame, Measures};
use troupe_common::scenes::Scene;
use troupe_common::spaces::SpaceTrees;
use troupe_common::wire::Fingerprints;

use super::directing::Opening;
use super::memory::{GroupMemory, Layout};
use super::plan::Unit;
use crate::interrupt::{Interrupt, POLL_INTERVAL};

/// By row, for those of a step's episodes that ended with any.
pub type Measured = BTreeMap<usize, Measures>;

/// Requests are answered in order. Sending never waits, so that all workers can work at once.
pub trait Worker {
    fn send(&mut self, request: Request, memory: &[GroupMemory]);

    /// After a failure the worker is of no more use.
    fn receive(&mut self, memory: &mut [GroupMemory], watch: Watch) -> Result<Reply, Failure>;

    /// Tells it to close its envs. Dropping it then waits a little; without this, it does not.
    fn hang_up(&mut self) {}
}

#[derive(Serialize)]
#[serde(tag = "method", rename_all = "snake_case")]
pub enum Request {
    Load,
    /// Drops every other unit. Those that are kept are told their scenes, if these have changed.
    Build {
        make: Vec<Unit>,
        keep: Vec<Unit>,
    },
    /// Resets the units that have been made since the last time.
    Attach {
        groups: Vec<Layout>,
    },
    Step {
        group: usize,
    },
    /// Resets these units. A single env then rests once its episode ends, and gives void steps.
    Open {
        openings: Vec<Opening>,
    },
    /// For one env of a unit.
    Render {
        unit: usize,
        place: usize,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// After a step, in place of `Done`.
    Measured(Measured),
    Loaded {
        /// Names, with their numbers of episodes.
        scenes: Vec<(String, u64)>,
        takes_num_envs: bool,
        takes_seed: bool,
        fingerprints: Fingerprints,
    },
    Built {
        /// The distinct ones, of the units that were made.
        spaces: Vec<SpaceTrees>,
        /// The ids of the units whose scenes can change without their being made again.
        can_be_told: Vec<usize>,
        /// Whether every unit can be told which of a scene's episodes to play.
        takes_episodes: bool,
        fingerprints: Fingerprints,
    },
    /// The factory made this many envs, which was not the plan.
    Resized(usize),
    /// With notices for the user.
    Attached(Vec<String>),
    Frame(Frame),
}

#[derive(Deserialize)]
pub struct Failure {
    pub cause: String,
    /// Whether the cause is in the config or the env's interface, so that it would only come again.
    pub is_mistake: bool,
    #[serde(skip)]
    pub activity: Option<Activity>,
    /// The scene at fault, if the env has said.
    #[serde(skip)]
    pub scene: Option<Scene>,
}

impl Failure {
    pub fn new(cause: impl fmt::Display, activity: Option<Activity>) -> Self {
        Self { cause: format!("{cause:#}"), is_mistake: false, activity, scene: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Build,
    Reset,
    Step,
    /// A vector env's step, which may hold resets.
    VectorStep,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Call::Build => "while being built",
            Call::Reset => "in reset",
            Call::Step | Call::VectorStep => "in step",
        })
    }
}

/// Before each call of an env, a worker publishes this as one number. That is how a crash or a hang
/// is traced to its env.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activity {
    pub unit: usize,
    pub call: Call,
}

impl Activity {
    const CALLS: [Call; 4] = [Call::Build, Call::Reset, Call::Step, Call::VectorStep];

    pub fn encode(self) -> u32 {
        (1 + self.unit * Self::CALLS.len() + self.call as usize) as u32
    }

    /// Zero is for no env's work.
    pub fn decode(code: u32) -> Option<Self> {
        let (code, calls) = (code.checked_sub(1)? as usize, Self::CALLS.len());
        Some(Self { unit: code / calls, call: Self::CALLS[code % calls] })
    }
}

/// Holds each call of an env to its own time limit, during one wait for a worker.
pub struct Watch<'a> {
    limits: &'a LimitsConfig,
    interrupt: &'a Interrupt,
    activity: Option<Activity>,
    /// Counted in polls and not by the clock, so that a suspended host is not a hung one.
    waited: Duration,
}

impl<'a> Watch<'a> {
    pub fn new(limits: &'a LimitsConfig, interrupt: &'a Interrupt) -> Self {
        Self { limits, interrupt, activity: None, waited: Duration::ZERO }
    }

    /// To be called after each [`POLL_INTERVAL`] of waiting.
    pub fn poll(&mut self, activity: Option<Activity>) -> Result<(), Failure> {
        self.interrupt.check().map_err(|error| Failure::new(error, None))?;
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.waited = Duration::ZERO;
            return Ok(());
        }
        self.waited += POLL_INTERVAL;
        let LimitsConfig { build_seconds, reset_seconds, step_seconds, .. } = *self.limits;
        let (key, limit) = match activity.map(|activity| activity.call) {
            None | Some(Call::Build) => ("build", build_seconds),
            Some(Call::Reset) => ("reset", reset_seconds),
            Some(Call::VectorStep) if reset_seconds > step_seconds => ("reset", reset_seconds),
            Some(Call::Step | Call::VectorStep) => ("step", step_seconds),
        };
        if self.waited.as_secs_f64() <= limit {
            return Ok(());
        }
        let cause = format!("it hung for {limit} s, which is `limits.{key}_seconds`");
        Err(Failure::new(cause, activity))
    }
}
