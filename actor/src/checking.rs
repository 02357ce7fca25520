//! A first look at an env: one of it, in the foreground, under random actions.

use std::time::Instant;

use anyhow::Result;
use troupe_common::config::{Config, LimitsConfig};
use troupe_common::scenes::{self, Assignment, Split};
use troupe_common::space::Leaf;
use troupe_common::spaces::{Role, Spaces};

use crate::collector::{Collector, Column, Gatherer, Trajectory};
use crate::envs::Setup;
use crate::policies::Behaviour;
use crate::{Interrupt, Site};

/// A plain number past this swamps the others, and saturates the first layer.
const LARGE: f64 = 100.0;

pub struct Check<'a> {
    config: &'a Config,
    pub split: Split,
    gatherer: Gatherer,
}

pub struct Findings {
    pub steps: u64,
    pub steps_per_second: f64,
    pub episodes: u64,
    /// The least and the greatest value of each input.
    pub ranges: Vec<[f64; 2]>,
    pub rewards: [f64; 2],
    pub problems: Vec<String>,
}

impl<'a> Check<'a> {
    /// Builds the env, on the first of the training scenes.
    pub fn new(config: &'a Config, site: &Site, interrupt: &Interrupt) -> Result<Self> {
        // Someone may be sitting in a debugger.
        let [build_seconds, reset_seconds, step_seconds] = [f64::INFINITY; 3];
        let limits = LimitsConfig { build_seconds, reset_seconds, step_seconds, ..config.limits };
        let later_split = config.split_evaluated_in_training().map(str::to_owned);
        let setup =
            Setup { is_foreground: true, limits, later_split, ..site.for_rounds(config, 1) };
        let mut collector = Collector::launch(setup, Default::default(), interrupt)?;
        let split = scenes::split(config, collector.shard().catalogue())?;
        let scenes = split.training.first().into_iter().cloned().collect();
        collector.build(&Assignment { scenes, ..Default::default() })?;
        collector.check()?;
        Ok(Self { config, split, gatherer: Gatherer::new(collector, std::env::temp_dir()) })
    }

    pub fn spaces(&self) -> &Spaces {
        self.gatherer.collector.shard().spaces()
    }

    /// A failure of the env, or an unusable value, is an error. `is_plain` tells whether the network
    /// takes an input's numbers as they are.
    pub fn step(&mut self, steps: u64, is_plain: impl Fn(usize) -> bool) -> Result<Findings> {
        let began = Instant::now();
        let gathered = self.gatherer.steps(&Behaviour::Random, steps)?;
        let (steps, seconds, spaces) =
            (gathered.steps(), began.elapsed().as_secs_f64(), self.spaces());
        let columns = Column::all(spaces);
        let range = |place: usize| range_of(&gathered.0, place, &columns[place]);
        let ranges = (0..spaces.roles().len()).map(range).collect::<Result<Vec<_>>>()?;
        let rewards =
            range(columns.iter().position(|column| column.name == "reward").expect("it is one"))?;

        let mut problems =
            Vec::from_iter(self.gatherer.collector.shard().notices().iter().cloned());
        let observed = spaces.observation().leaves().iter().zip(&ranges).enumerate();
        for (input, ((path, leaf), &[least, greatest])) in
            observed.filter(|&(input, _)| matches!(spaces.roles()[input], Role::Observed(_)))
        {
            if let Leaf::Box { low, high, .. } = *leaf
                && (low.is_some_and(|low| least < low) || high.is_some_and(|high| greatest > high))
            {
                problems.push(format!(
                    "`{path}` went from {least} to {greatest}, which is outside its space"
                ));
            }
            if is_plain(input) && greatest.max(-least) > LARGE {
                problems.push(format!(
                    "`{path}` reached {}: set `network.normalize_observations`, or give it a function in `network.features`",
                    greatest.max(-least)
                ));
            }
        }
        let Config { fleet, .. } = self.config;
        if fleet.strict_scenes && self.split.training.len() < fleet.envs {
            problems.push(
                scenes::SceneError::TooFew { scenes: self.split.training.len(), envs: fleet.envs }
                    .to_string(),
            );
        }
        let episodes = self.gatherer.episode_count;
        if episodes == 0 {
            problems.push(format!(
                "no episode ended in {steps} steps; if none ever does, add a time limit"
            ));
        }
        if rewards == [0.0; 2] {
            problems.push(format!(
                "every reward in {steps} steps was zero, so there may be little to learn from"
            ));
        }
        Ok(Findings {
            steps,
            steps_per_second: steps as f64 / seconds,
            episodes,
            ranges,
            rewards,
            problems,
        })
    }
}

fn range_of(trajectories: &[Trajectory], place: usize, column: &Column) -> Result<[f64; 2]> {
    let (mut range, mut bytes) = ([f64::INFINITY, f64::NEG_INFINITY], Vec::new());
    for trajectory in trajectories {
        bytes.clear();
        trajectory.copy_column(place, &mut bytes)?;
        range = column
            .dtype
            .numbers(&bytes)
            .fold(range, |[least, greatest], value| [least.min(value), greatest.max(value)]);
    }
    Ok(range)
}
