//! An evaluation's envs, and the episodes that they are in.

use anyhow::{Context, Result, ensure};
use troupe_common::config::SceneOrder;
use troupe_common::rollout::{Episode, Frame};
use troupe_common::scenes::{Assignment, Scene};
use troupe_common::wire::{Fingerprints, usable_measures};

use super::agenda::{self, Agenda, Item};
use super::{Evaluation, Played};
use crate::collector::Collector;
use crate::envs::{Opening, Setup};
use crate::policies::Behaviour;
use crate::site::Purpose;

/// A vector env's episodes depend on its size, so that is fixed.
const VECTOR_SIZE: usize = 16;

/// The episodes that a unit began together, by row.
#[derive(Default)]
struct Turn {
    items: Vec<Item>,
    is_playing: Vec<bool>,
}

pub struct Stage<'a> {
    evaluation: &'a Evaluation<'a>,
    pub scenes: Vec<Scene>,
    collector: Collector,
    behaviour: Behaviour,
    /// Whether `reset` gave one first observation twice for one seed.
    follows_seed: bool,
    /// For each unit. All are in one group.
    turns: Vec<Turn>,
}

impl<'a> Stage<'a> {
    pub fn new(evaluation: &'a Evaluation, envs: usize, renders: bool) -> Result<Self> {
        let Evaluation { config, site, interrupt, .. } = evaluation;
        let setup = Setup {
            renders,
            order: SceneOrder::Given,
            vector_size: Some(VECTOR_SIZE),
            ..site.for_rounds(config, envs)
        };
        let mut collector = Collector::launch(setup, Default::default(), interrupt)?;
        let scenes = evaluation.choose_scenes(collector.shard().catalogue())?;
        collector.build(&Assignment {
            scenes: scenes.iter().take(envs).cloned().collect(),
            first_seed: Purpose::Evaluation.first_seed(config.eval.seed) as u32,
            ..Default::default()
        })?;
        collector.check()?;
        (evaluation.spaces.check_same(collector.shard().spaces()))
            .context("the env's spaces are not the policy's")?;
        let turns = collector.shard().units().iter().map(|_| Turn::default()).collect();
        let behaviour = evaluation.behaviour();
        let mut stage =
            Self { evaluation, scenes, collector, behaviour, follows_seed: true, turns };
        stage.follows_seed = stage.first_observations()? == stage.first_observations()?;
        Ok(stage)
    }

    pub fn items(&self) -> Result<Vec<Item>> {
        agenda::items(&self.evaluation.config.eval, &self.scenes, self.is_listed())
    }

    pub fn unit_size(&self) -> usize {
        self.collector.shard().units()[0].size
    }

    pub fn fingerprints(&self) -> &Fingerprints {
        self.collector.shard().fingerprints()
    }

    /// Says where the evaluation, of `count` episodes, is not what a user might take it for.
    pub fn give_notices(&self, count: usize) {
        if !self.follows_seed && self.unit_size() == 1 {
            tracing::warn!(
                "the env gives different episodes for one `reset(seed=)`, so the score will vary \
                 from one evaluation to the next"
            );
        }
        let has_sizes = self.scenes.iter().any(|scene| scene.episodes > 0);
        if has_sizes && !self.is_listed() {
            tracing::warn!(
                "the factory counts its scenes' episodes, but the env has no `set_episode`, so {count} \
                 are drawn by seed"
            );
        } else if has_sizes && self.evaluation.config.eval.episodes > Some(count as u64) {
            tracing::info!("the scenes have only {count} episodes, and each is played once");
        }
    }

    /// Gives a turn to each unit that has none.
    pub fn fill(&mut self, agenda: &mut Agenda) -> Result<()> {
        let mut openings = Vec::new();
        for unit in self.collector.shard().units() {
            if !self.turns[unit.id].is_playing.contains(&true)
                && let Some(items) = agenda.next(unit.scenes.first().map(|scene| scene.id))
            {
                openings.push(self.opening(unit.id, &items[0]));
                self.turns[unit.id] = Turn { is_playing: vec![true; items.len()], items };
            }
        }
        if openings.is_empty() { Ok(()) } else { self.collector.open(&openings) }
    }

    /// Steps every env, and gives the episodes that end.
    pub fn step(&mut self) -> Result<Vec<Played>> {
        let mut played = Vec::new();
        if self.collector.shard().has_failed() {
            return Ok(played);
        }
        let round = self.collector.round(&self.behaviour)?.remove(0);
        let shard = self.collector.shard();
        if shard.has_failed() {
            return Ok(played);
        }
        let (is_broken, mut ended) =
            (shard.view(0).is_broken, round.episodes.into_iter().peekable());
        let max_steps = self.evaluation.config.eval.max_steps;
        for (unit, turn) in shard.units().iter().zip(&mut self.turns) {
            for ((row, item), is_playing) in unit.rows().zip(&turn.items).zip(&mut turn.is_playing)
            {
                while ended.next_if(|episode| episode.env < row).is_some() {}
                if !*is_playing {
                    continue;
                }
                // Leaving it out would bias the score.
                ensure!(!is_broken[row], "in episode {}, {}", item.number, round.invalid.first);
                let whole = ended.next_if(|episode| episode.env == row);
                let is_cut = whole.is_none();
                let so_far = || {
                    self.collector
                        .totals(0, row)
                        .filter(|totals| totals.length >= max_steps)
                        .cloned()
                };
                if let Some(totals) = whole.or_else(so_far) {
                    let totals = Episode { measures: usable_measures(totals.measures), ..totals };
                    played.push(Played { item: item.clone(), totals, is_cut });
                    *is_playing = false;
                }
            }
        }
        Ok(played)
    }

    pub fn take_fault(&mut self) -> Result<Option<String>> {
        Ok(self.collector.take_fault()?.map(|fault| fault.message))
    }

    /// The turns that have yet to end.
    pub fn abandon(&mut self) -> Vec<Vec<Item>> {
        let turns = std::mem::take(&mut self.turns).into_iter();
        turns.filter(|turn| turn.is_playing.contains(&true)).map(|turn| turn.items).collect()
    }

    /// Within the first unit.
    pub fn place_of(&self, number: usize) -> usize {
        self.turns[0].items.iter().position(|item| item.number == number).expect("it is playing")
    }

    pub fn render(&mut self, place: usize) -> Result<Frame> {
        self.collector.render(0, place)
    }

    fn is_listed(&self) -> bool {
        self.collector.shard().takes_episodes()
            && self.scenes.iter().any(|scene| scene.episodes > 0)
    }

    fn opening(&self, unit: usize, item: &Item) -> Opening {
        Opening {
            unit,
            seed: item.seed,
            scene: item.scene.map(|id| self.scenes[id as usize].clone()),
            episode: item.episode,
            // EnvPool takes a seed only when it is made. A single env that ignores seeds may be
            // going through a list of its own, and would then only ever play the first on it.
            is_remade: !self.follows_seed && self.unit_size() > 1,
        }
    }

    /// Of the first unit, in its own scene.
    fn first_observations(&mut self) -> Result<Vec<u8>> {
        let unit = &self.collector.shard().units()[0];
        let scene = unit.scenes.first();
        let episode = scene.filter(|scene| self.is_listed() && scene.episodes > 0).map(|_| 0);
        let item = Item { number: 0, seed: unit.seed, scene: scene.map(|scene| scene.id), episode };
        self.collector.open(&[self.opening(0, &item)])?;
        self.collector.check()?;
        Ok(self.collector.shard().view(0).observations.concat())
    }
}
