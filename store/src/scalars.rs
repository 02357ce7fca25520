//! The numbers of a line of metrics as a list, for the outputs that treat them all alike.

use serde_json::Value;

use crate::Metrics;

pub struct Scalar {
    /// Its field in `metrics.jsonl`.
    pub name: &'static str,
    /// In TensorBoard: CleanRL's, where that has one. Empty for what is written there in another way.
    pub tag: &'static str,
    /// Whether it only grows.
    pub is_total: bool,
    pub help: &'static str,
    pub value: f64,
}

/// Name, tag and help.
type Row = (&'static str, &'static str, &'static str);

const TOTALS: [Row; 5] = [
    ("episodes", "charts/episodes", "Episodes that have ended"),
    ("dropped_sequences", "faults/dropped_sequences", "Sequences too old to train on"),
    ("skipped_minibatches", "faults/skipped_minibatches", "Gradients that were not finite"),
    ("invalid_values", "faults/invalid_values", "Unusable values that envs gave"),
    ("env_failures", "faults/env_failures", "Times that an actor restarted envs"),
];

const LEVELS: [Row; 17] = [
    ("episode_return", "charts/episodic_return", "Mean return of the last 100 episodes"),
    ("episode_length", "charts/episodic_length", "Mean steps of the last 100 episodes"),
    ("eval_step", "", "The step of the weights that were last evaluated"),
    ("eval_return", "", "Their mean return"),
    ("steps_per_second", "charts/SPS", "Env steps in a second"),
    ("actors", "charts/actors", "Actors that hold a lease"),
    ("lag", "charts/lag", "Mean age of the batch's weights, in updates"),
    ("learning_rate", "charts/learning_rate", "As scheduled"),
    ("value_mean", "charts/value_mean", "Mean value of the batch, in units of reward"),
    ("policy_loss", "losses/policy_loss", "PPO's clipped loss"),
    ("value_loss", "losses/value_loss", "Half the squared error of the value head"),
    ("entropy", "losses/entropy", "Of the policy, in nats"),
    ("approx_kl", "losses/approx_kl", "From the actors' policy to the learner's"),
    ("clip_fraction", "losses/clipfrac", "Share of steps whose ratio was clipped"),
    ("grad_norm", "losses/grad_norm", "Before clipping"),
    ("explained_variance", "losses/explained_variance", "Of the returns, by the values"),
    ("log_prob_gap", "losses/log_prob_gap", "Largest gap between actor and learner"),
];

impl Metrics {
    /// Those that are known, other than `step`, `update`, `seconds` and the measures.
    pub fn scalars(&self) -> Vec<Scalar> {
        // Through the text, so that a float32 has the same digits in every output.
        let line: Value = serde_json::from_str(&self.to_line()).expect("it was just written");
        let rows = LEVELS.map(|row| (row, false)).into_iter().chain(TOTALS.map(|row| (row, true)));
        rows.filter_map(|((name, tag, help), is_total)| {
            Some(Scalar { name, tag, is_total, help, value: line[name].as_f64()? })
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_a_line_is_a_scalar() {
        let (mean, latest) = (Some(1.0), Some(Default::default()));
        let metrics = Metrics {
            episode_return: mean,
            episode_length: mean,
            eval_step: Some(1),
            eval_return: mean,
            latest,
            ..Default::default()
        };
        let mut names: Vec<_> = metrics.scalars().iter().map(|scalar| scalar.name).collect();
        names.extend(["step", "update", "seconds"]);
        names.sort();
        assert!(serde_json::json!(metrics).as_object().unwrap().keys().eq(names));
    }
}
