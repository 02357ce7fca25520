//! Means, and how far they can be trusted.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use troupe_common::rollout::{MAX_MEASURES, Score};

use super::Played;

/// Of the normal distribution, at 97.5%.
const Z: f64 = 1.959_963_984_540_054;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub mean: f64,
    /// The 95% confidence interval of the mean. One episode gives none.
    pub interval: Option<[f64; 2]>,
    /// Of the values themselves, with n − 1.
    pub std: Option<f64>,
    pub episodes: usize,
}

impl Estimate {
    /// Student's interval; or Wilson's for zeros and ones, as Student's has no width when all agree.
    pub fn of(values: &[f64]) -> Self {
        let n = values.len() as f64;
        let mean = values.iter().sum::<f64>() / n;
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        let std = (n > 1.0).then(|| (squares / (n - 1.0)).sqrt());
        let interval = std.map(|std| {
            if values.iter().all(|&value| value == 0.0 || value == 1.0) {
                let half = Z * (n * mean * (1.0 - mean) + Z * Z / 4.0).sqrt();
                return [-half, half]
                    .map(|side| ((n * mean + Z * Z / 2.0 + side) / (n + Z * Z)).clamp(0.0, 1.0));
            }
            let t =
                StudentsT::new(0.0, 1.0, n - 1.0).expect("there are two values").inverse_cdf(0.975);
            [-t, t].map(|t| mean + t * std / n.sqrt())
        });
        Self { mean, interval, std, episodes: values.len() }
    }
}

/// Of one or more episodes.
pub struct Summary {
    pub episodes: usize,
    pub cut_episodes: usize,
    pub episode_return: Estimate,
    pub episode_length: Estimate,
    /// Each is over the episodes that gave it.
    pub measures: BTreeMap<String, Estimate>,
}

impl Summary {
    pub fn of<'a>(played: impl IntoIterator<Item = &'a Played>) -> Self {
        let (mut returns, mut lengths, mut cut_episodes) = (Vec::new(), Vec::new(), 0);
        let mut measures = BTreeMap::<&str, Vec<f64>>::new();
        for Played { totals, is_cut, .. } in played {
            returns.push(totals.reward);
            lengths.push(totals.length as f64);
            cut_episodes += usize::from(*is_cut);
            for (name, &value) in &totals.measures {
                if measures.len() < MAX_MEASURES || measures.contains_key(name.as_str()) {
                    measures.entry(name).or_default().push(value);
                }
            }
        }
        Self {
            episodes: returns.len(),
            cut_episodes,
            episode_return: Estimate::of(&returns),
            episode_length: Estimate::of(&lengths),
            measures: measures
                .iter()
                .map(|(&name, values)| (name.into(), Estimate::of(values)))
                .collect(),
        }
    }

    pub fn score(&self) -> Score {
        Score {
            episodes: self.episodes as u64,
            cut_episodes: self.cut_episodes as u64,
            episode_return: self.episode_return.mean,
            episode_length: self.episode_length.mean,
            measures: self
                .measures
                .iter()
                .map(|(name, value)| (name.clone(), value.mean))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_those_of_the_tables() {
        let close = |values: &[f64], expected: [f64; 2]| {
            let [low, high] = Estimate::of(values).interval.unwrap();
            assert!(
                (low - expected[0]).abs() < 1e-3 && (high - expected[1]).abs() < 1e-3,
                "{low} {high}"
            );
        };
        // t is 2.776 with four degrees of freedom, and 12.706 with one.
        close(&[1.0, 2.0, 3.0, 4.0, 5.0], [1.0368, 4.9632]);
        close(&[2.0, 4.0], [-9.706, 15.706]);
        close(&[1.0; 10], [0.7225, 1.0]);
        close(&[0.0, 1.0].repeat(50), [0.4038, 0.5962]);
        close(&[-1.0, 1.0].repeat(500_000), [-0.00196, 0.00196]);
        assert_eq!(Estimate::of(&[3.0]).interval, None);
    }
}
