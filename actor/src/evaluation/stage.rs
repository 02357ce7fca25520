//! An evaluation's envs, and the episodes that they are in.

use anyhow::{Context, Result, ensure};
use troupe_common::config::SceneOrder;
use troupe_common::rollout::{Episode, Frame};
use troupe_common::scenes::{Assignment, Scene};
use troupe_common::wire::{Fingerprints, usable_measures};

use super::agenda::{self, Agenda, Item};
use super::{Evaluation, Played};
use crate::collector::Collector;
use crate::envs::{Fault, Opening, Setup};
use crate::policies::Behaviour;
use crate::site::Purpose;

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
    /// Whether the factory counts its scenes' episodes.
    has_sizes: bool,
    /// For each unit. All are in one group.
    turns: Vec<Turn>,
}

impl<'a> Stage<'a> {
    pub fn new(evaluation: &'a Evaluation, envs: usize, renders: bool) -> Result<Self> {
        let Evaluation { config, site, interrupt, .. } = evaluation;
        let mut env = config.env.clone();
        env.kwargs.extend(config.eval_split().map(|split| ("split".to_owned(), split.into())));
        let setup = Setup {
            env,
            renders,
            order: SceneOrder::Given,
            vector_size: Some(config.eval.vector_envs),
            ..site.for_rounds(config, envs)
        };
        let mut collector = Collector::launch(setup, Default::default(), interrupt)?;
        let scenes = evaluation.choose_scenes(collector.shard())?;
        collector.build(&Assignment {
            scenes: scenes.iter().take(envs).cloned().collect(),
            first_seed: Purpose::Evaluation.first_seed(config.eval.seed) as u32,
            ..Default::default()
        })?;
        collector.check()?;
        (evaluation.spaces.check_same(collector.shard().spaces()))
            .context("the env's spaces are not the policy's")?;
        let turns = collector.shard().units().iter().map(|_| Turn::default()).collect();
        let has_sizes =
            collector.shard().catalogue().iter().chain(&scenes).any(|scene| scene.episodes > 0);
        let behaviour = evaluation.behaviour();
        let mut stage =
            Self { evaluation, scenes, collector, behaviour, follows_seed: true, has_sizes, turns };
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

    /// A single env that ignores seeds may be going through a list of its own, and then every copy of
    /// it would play the first few on that.
    pub fn must_play_alone(&self) -> bool {
        !self.follows_seed && self.unit_size() == 1
    }

    /// Says where the evaluation, of `count` episodes, is not what a user might take it for.
    pub fn give_notices(&self, count: usize) {
        let has_sizes = self.has_sizes;
        if has_sizes && !self.is_listed() {
            tracing::warn!(
                "the factory counts its scenes' episodes, but this is no single env with `set_episode`, so {count} \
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

    pub fn take_fault(&mut self) -> Result<Option<Fault>> {
        self.collector.take_fault()
    }

    /// The turns that have yet to end, with their units.
    pub fn abandon(&mut self) -> Vec<(usize, Vec<Item>)> {
        let turns = std::mem::take(&mut self.turns).into_iter().enumerate();
        turns
            .filter(|(_, turn)| turn.is_playing.contains(&true))
            .map(|(unit, turn)| (unit, turn.items))
            .collect()
    }

    /// Within the first unit.
    pub fn place_of(&self, number: usize) -> usize {
        self.turns[0].items.iter().position(|item| item.number == number).expect("it is playing")
    }

    pub fn render(&mut self, place: usize) -> Result<Frame> {
        self.collector.render(0, place)
    }

    fn is_listed(&self) -> bool {
        self.has_sizes && self.collector.shard().takes_episodes()
    }

    fn opening(&self, unit: usize, item: &Item) -> Opening {
        Opening {
            unit,
            seed: item.seed,
            scene: item.scene.map(|id| self.scenes[id as usize].clone()),
            episode: item.episode,
            // A factory may build a whole world from its seed, and EnvPool takes no other.
            is_remade: self.collector.shard().takes_seed()
                && !self.is_listed()
                && !self.must_play_alone(),
        }
    }

    /// Of the first unit, in its own scene.
    fn first_observations(&mut self) -> Result<Vec<u8>> {
        let unit = &self.collector.shard().units()[0];
        let scene = unit.scenes.first();
        let episode = scene.filter(|scene| self.is_listed() && scene.episodes > 0).map(|_| 0);
        let item = Item { number: 0, seed: unit.seed, scene: scene.map(|scene| scene.id), episode };
        self.collector.open(&[Opening { is_remade: false, ..self.opening(0, &item) }])?;
        self.collector.check()?;
        Ok(self.collector.shard().view(0).observations.concat())
    }
}
