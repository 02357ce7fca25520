//! Scoring a policy on a fixed list of episodes.
//!
//! The list comes first, and every episode on it is played once, to its end, from its own seed. So
//! short episodes are not favoured, and the number of envs changes only the speed.

mod agenda;
mod estimate;
mod stage;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use troupe_common::config::Config;
use troupe_common::rollout::{Episode, Frame};
use troupe_common::scenes::{self, Scene, Split};
use troupe_common::spaces::Spaces;
use troupe_common::wire::Fingerprints;

use self::agenda::Agenda;
pub use self::agenda::Item;
pub use self::estimate::{Estimate, Summary};
use self::stage::Stage;
use crate::envs::Shard;
use crate::policies::{Behaviour, Snapshot};
use crate::{Interrupt, Site};

/// An episode whose env fails this often ends the evaluation.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone)]
pub struct Evaluation<'a> {
    pub config: &'a Config,
    /// The policy's, which the envs must have too.
    pub spaces: &'a Spaces,
    pub snapshot: Rc<Snapshot>,
    /// In place of the config's.
    pub scenes: &'a [String],
    pub site: &'a Site,
    pub interrupt: &'a Interrupt,
}

pub struct Played {
    pub item: Item,
    pub totals: Episode,
    /// Whether it reached `eval.max_steps`, and so has no measures.
    pub is_cut: bool,
}

pub struct Results {
    /// By id.
    pub scenes: Vec<Scene>,
    /// By number.
    pub played: Vec<Played>,
    /// Of the env's code as it is now.
    pub fingerprints: Fingerprints,
}

impl Results {
    pub fn scene_of(&self, played: &Played) -> Option<&str> {
        played.item.scene.map(|id| self.scenes[id as usize].name.as_str())
    }
}

impl Evaluation<'_> {
    /// `progress` is told how many episodes have ended, and how many there are.
    pub fn play(&self, progress: &mut dyn FnMut(usize, usize)) -> Result<Results> {
        let eval = &self.config.eval;
        let mut envs = eval.episodes.map_or(eval.envs, |episodes| eval.envs.min(episodes as usize));
        let mut stage = Stage::new(self, envs, false)?;
        if stage.must_play_alone() {
            tracing::warn!(
                "the env gives different episodes for one `reset(seed=)`, so one env plays them all, \
                 and the score will vary from one evaluation to the next"
            );
            envs = 1;
            drop(stage);
            stage = Stage::new(self, envs, false)?;
        }
        let items = stage.items()?;
        stage.give_notices(items.len());
        let (total, mut agenda) = (items.len(), Agenda::new(items, stage.unit_size()));
        let (mut played, mut attempts) = (BTreeMap::new(), HashMap::new());
        while played.len() < total {
            self.interrupt.check()?;
            progress(played.len(), total);
            stage.fill(&mut agenda)?;
            // A vector env's turn that is played again repeats those of its episodes that had ended.
            played.extend(stage.step()?.into_iter().map(|ended| (ended.item.number, ended)));
            let Some(fault) = stage.take_fault()? else { continue };
            for (unit, turn) in stage.abandon() {
                let Item { number, seed, .. } = turn[0];
                if fault.units.is_empty() || fault.units.contains(&unit) {
                    let tries = attempts.entry(number).and_modify(|tries| *tries += 1).or_insert(1);
                    ensure!(
                        *tries < MAX_ATTEMPTS,
                        "episode {number}, of seed {seed}, failed {tries} times; {}",
                        fault.message
                    );
                }
                agenda.put_back(turn);
            }
            tracing::warn!("{}\nplaying the unfinished episodes again", fault.message.trim_end());
            // First, as a simulator may hold much memory.
            drop(stage);
            stage = Stage::new(self, envs, false)?;
        }
        progress(total, total);
        let played = played.into_values().collect();
        Ok(Results { fingerprints: stage.fingerprints().clone(), scenes: stage.scenes, played })
    }

    /// Plays one of the episodes, and shows its first frame and the one after each step.
    pub fn film(&self, number: usize, show: &mut dyn FnMut(Frame) -> Result<()>) -> Result<Played> {
        let mut stage = Stage::new(self, 1, true)?;
        let items = stage.items()?;
        ensure!(
            number < items.len(),
            "there is no episode {number}: they are numbered 0 to {}",
            items.len() - 1
        );
        let mut agenda = Agenda::new(items, stage.unit_size());
        agenda.keep_only(number);
        stage.fill(&mut agenda)?;
        let (place, mut played) = (stage.place_of(number), Vec::<Played>::new());
        loop {
            self.interrupt.check()?;
            if let Some(fault) = stage.take_fault()? {
                bail!(fault.message);
            }
            show(stage.render(place)?)?;
            if let Some(ended) = played.into_iter().find(|played| played.item.number == number) {
                return Ok(ended);
            }
            played = stage.step()?;
        }
    }

    fn behaviour(&self) -> Behaviour {
        Behaviour::of(self.snapshot.clone(), self.config.eval.greedy)
    }

    /// By name, as hosts may list them in any order.
    fn choose_scenes(&self, shard: &Shard) -> Result<Vec<Scene>> {
        let catalogue = shard.catalogue();
        let is_training_split = self.config.eval_split() == self.config.env.split();
        let chosen = if self.scenes.is_empty() && is_training_split {
            let Split { training, held_out } = scenes::split(self.config, catalogue)?;
            if held_out.is_empty() { training } else { held_out }
        } else {
            scenes::resolve(&self.config.env.listed_names(self.scenes), catalogue)
                .context("`--scenes`")?
        };
        let has_scenes = !chosen.is_empty();
        let mut chosen = shard.count_episodes(chosen, self.interrupt)?;
        ensure!(
            !has_scenes || !chosen.is_empty(),
            "these scenes have no episode that can be played"
        );
        chosen.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(scenes::numbered(chosen))
    }
}
