//! An evaluation's results, for people and for programs. `docs/evaluation.md` describes them.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use indicatif::HumanCount;
use serde_json::{Value, json};
use troupe_actor::evaluation::{Estimate, Played, Results, Summary};
use troupe_cli::table::{MAX_MEASURE_COLUMNS, align, ending, shown};
use troupe_common::config::Config;
use troupe_store::Checkpoint;

/// `--json` has them all.
const MAX_SCENE_ROWS: usize = 100;

pub struct Report<'a> {
    checkpoint: &'a Checkpoint,
    config: &'a Config,
    results: &'a Results,
    all: Summary,
    by_scene: BTreeMap<&'a str, Summary>,
}

impl<'a> Report<'a> {
    pub fn new(checkpoint: &'a Checkpoint, config: &'a Config, results: &'a Results) -> Self {
        let mut by_scene = BTreeMap::<_, Vec<_>>::new();
        for played in &results.played {
            results
                .scene_of(played)
                .into_iter()
                .for_each(|name| by_scene.entry(name).or_default().push(played));
        }
        let by_scene =
            by_scene.into_iter().map(|(name, played)| (name, Summary::of(played))).collect();
        Self { checkpoint, config, results, all: Summary::of(&results.played), by_scene }
    }

    pub fn json(&self) -> Value {
        let (eval, counters) = (&self.config.eval, &self.checkpoint.counters);
        let scene = |(&name, summary)| {
            with_summary(json!({ "name": name, "is_held_out": self.is_held_out(name) }), summary)
        };
        let report = json!({
            "run": counters.run,
            "step": counters.step,
            "greedy": eval.greedy,
            "seed": eval.seed,
            "split": self.config.eval_split(),
            "max_steps": eval.max_steps,
            "scenes": self.by_scene.iter().map(scene).collect::<Value>(),
        });
        with_summary(report, &self.all)
    }

    pub fn warn_of_cuts(&self) {
        let Summary { cut_episodes, episodes, measures, .. } = &self.all;
        if *cut_episodes > 0 && !measures.is_empty() {
            tracing::warn!(
                "the env's own measures leave out the {cut_episodes} of {episodes} episodes that were cut"
            );
        }
    }

    pub fn episodes(&self) -> impl Iterator<Item = Value> {
        self.results.played.iter().map(|played @ Played { item, totals, is_cut }| {
            json!({
                "number": item.number,
                "seed": item.seed,
                "scene": self.results.scene_of(played),
                "scene_episode": item.episode,
                "episode_return": totals.reward,
                "episode_length": totals.length,
                "is_cut": is_cut,
                "measures": totals.measures,
            })
        })
    }

    pub fn text(&self) -> Result<String> {
        let (mut page, all, eval) = (String::new(), &self.all, &self.config.eval);
        let step = HumanCount(self.checkpoint.counters.step);
        let actions = if eval.greedy { "greedy" } else { "sampled" };
        write!(
            page,
            "The policy of step {step}, with {actions} actions, over {} episode(s)",
            all.episodes
        )?;
        if let Some(split) = self.config.eval_split() {
            write!(page, " of the split {split:?}")?;
        }
        let held_out =
            self.by_scene.keys().filter(|name| self.is_held_out(name) == Some(true)).count();
        match self.by_scene.len() {
            0 => writeln!(page, ".")?,
            scenes => writeln!(page, " in {scenes} scene(s), {held_out} of them held out.")?,
        }
        if all.cut_episodes > 0 {
            let (count, limit) = (all.cut_episodes, HumanCount(eval.max_steps));
            writeln!(
                page,
                "{count} had not ended after {limit} steps, which is `--max-steps`, and count with their returns so far."
            )?;
        }
        writeln!(page, "\n\tmean\t95% interval\tstd\tepisodes")?;
        let own =
            [("episode_return", &all.episode_return), ("episode_length", &all.episode_length)];
        let measures = all.measures.iter().map(|(name, estimate)| (name.as_str(), estimate));
        for (name, &Estimate { mean, interval, std, episodes }) in own.into_iter().chain(measures) {
            let interval =
                interval.map_or("-".into(), |[low, high]| format!("{low:.3} to {high:.3}"));
            writeln!(page, "{}\t{mean:.3}\t{interval}\t{}\t{episodes}", shown(name), cell(std))?;
        }
        if !self.by_scene.is_empty() {
            self.write_scenes(&mut page)?;
        }
        align(&page)
    }

    /// The worst first.
    fn write_scenes(&self, page: &mut String) -> Result<()> {
        let measures: Vec<_> = self.all.measures.keys().take(MAX_MEASURE_COLUMNS).collect();
        write!(page, "\nscene, worst first\theld out\tepisodes\treturn\tlength")?;
        measures.iter().try_for_each(|name| write!(page, "\t{}", shown(name)))?;
        let mut scenes: Vec<_> = self.by_scene.iter().collect();
        scenes.sort_by(|(_, a), (_, b)| a.episode_return.mean.total_cmp(&b.episode_return.mean));
        for (name, summary) in scenes.iter().take(MAX_SCENE_ROWS) {
            let held_out = self.is_held_out(name).map_or("?", |is| if is { "yes" } else { "no" });
            write!(page, "\n{}\t{held_out}\t{}", shown(ending(name)), summary.episodes)?;
            let own = [Some(&summary.episode_return), Some(&summary.episode_length)];
            for estimate in
                own.into_iter().chain(measures.iter().map(|&name| summary.measures.get(name)))
            {
                write!(page, "\t{}", cell(estimate.map(|estimate| estimate.mean)))?;
            }
        }
        writeln!(page)?;
        if scenes.len() > MAX_SCENE_ROWS || self.all.measures.len() > MAX_MEASURE_COLUMNS {
            writeln!(page, "and more, which `--json` lists")?;
        }
        Ok(())
    }

    /// Unknown for a run that was trained without naming its scenes.
    fn is_held_out(&self, scene: &str) -> Option<bool> {
        let trained = &self.checkpoint.counters.by_scene;
        (!trained.is_empty()).then(|| !trained.contains_key(scene))
    }
}

fn cell(number: Option<f64>) -> String {
    number.map_or("-".into(), |number| format!("{number:.3}"))
}

fn with_summary(mut object: Value, summary: &Summary) -> Value {
    object["episodes"] = summary.episodes.into();
    object["cut_episodes"] = summary.cut_episodes.into();
    object["episode_return"] = json!(summary.episode_return);
    object["episode_length"] = json!(summary.episode_length);
    for (name, estimate) in &summary.measures {
        let key = if object.get(name).is_some() { format!("env.{name}") } else { name.clone() };
        object[key] = json!(estimate);
    }
    object
}
