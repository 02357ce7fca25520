//! Evaluations during training: when one is due, and the best checkpoint so far.

use std::cmp::Reverse;

use anyhow::Result;
use troupe_common::config::{Config, EvalConfig};
use troupe_common::rollout::Score;
use troupe_store::{Checkpoint, Evaluation, RunDir};

pub struct Evaluations<'a> {
    config: &'a EvalConfig,
    run_dir: &'a RunDir,
    /// The step of the last one that was asked for, or of this start.
    asked_at: u64,
    /// What an actor is evaluating.
    candidate: Option<Checkpoint>,
    pub best: Option<Evaluation>,
}

impl<'a> Evaluations<'a> {
    pub fn new(config: &'a Config, run_dir: &'a RunDir, step: u64) -> Result<Self> {
        let mut best = run_dir.best_checkpoint()?;
        let is_outdated = |best: &mut Checkpoint| {
            config.eval.every.is_some() && !best.config.eval.is_same_test(&config.eval)
        };
        if let Some(outdated) = best.take_if(is_outdated) {
            let path = run_dir.retire_best(&outdated)?;
            tracing::info!(
                "`eval` has changed, so the best checkpoint so far is now {}",
                path.display()
            );
        }
        let best = best.and_then(|best| best.counters.evaluation);
        Ok(Self { config: &config.eval, run_dir, asked_at: step, candidate: None, best })
    }

    pub fn is_under_way(&self) -> bool {
        self.candidate.is_some()
    }

    /// Any that come due during another become one, after it. The run's last weights always get one.
    pub fn is_due(&self, step: u64, is_last: bool) -> bool {
        let period = self.config.every.map(|every| if is_last { 1 } else { every });
        !self.is_under_way() && period.is_some_and(|period| step / period > self.asked_at / period)
    }

    pub fn begin(&mut self, candidate: Checkpoint) {
        self.asked_at = candidate.counters.step;
        self.candidate = Some(candidate);
    }

    /// A failure costs only this evaluation, and not the run.
    pub fn finish(&mut self, score: Result<Score, String>) -> Result<Option<Evaluation>> {
        let mut candidate = self.candidate.take().expect("it was asked for");
        let (step, measure) = (candidate.counters.step, &self.config.measure);
        let score = match score {
            Ok(score) => score,
            Err(cause) => {
                tracing::warn!(step, "could not evaluate step {step}: {}", cause.trim_end());
                return Ok(None);
            }
        };
        let value = score.get(measure);
        // A tie goes to the one that has trained for longer.
        let best = self.best.as_ref().and_then(|best| rank(&best.score, measure));
        let is_best = value.is_some() && rank(&score, measure) >= best;
        let evaluation = Evaluation { step, update: candidate.counters.update, score };
        if is_best {
            candidate.counters.evaluation = Some(evaluation.clone());
            self.run_dir.save_best(&candidate)?;
            self.best = Some(evaluation.clone());
        }
        let Score { episodes, cut_episodes, measures, .. } = &evaluation.score;
        let cut = if *cut_episodes > 0 {
            format!(", {cut_episodes} cut at `eval.max_steps`")
        } else {
            String::new()
        };
        let praise = if is_best { "; the best so far" } else { "" };
        match value {
            Some(value) => tracing::info!(
                step,
                "evaluated step {step}: {measure} {value:.3} over {episodes} episodes{cut}{praise}"
            ),
            None => tracing::warn!(
                "the evaluation of step {step} has no {measure:?}, which is `eval.measure`, so it cannot be the best. It has {:?}",
                Vec::from_iter(
                    ["episode_return", "episode_length"]
                        .into_iter()
                        .chain(measures.keys().map(String::as_str))
                )
            ),
        }
        Ok(Some(evaluation))
    }
}

/// A cut episode gives no measures, so a policy that stalls when it is unsure would look the best.
fn rank(score: &Score, measure: &str) -> Option<(Reverse<u64>, f64)> {
    let left_out = if score.measures.contains_key(measure) { score.cut_episodes } else { 0 };
    Some((Reverse(left_out), score.get(measure)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalling_wins_no_measure() {
        let score = |cut_episodes, mean| Score {
            cut_episodes,
            episode_return: mean,
            measures: [("success".into(), mean)].into(),
            ..Default::default()
        };
        assert!(rank(&score(88, 1.0), "success") < rank(&score(0, 0.6), "success"));
        assert!(rank(&score(88, 1.0), "episode_return") > rank(&score(0, 0.6), "episode_return"));
    }
}
