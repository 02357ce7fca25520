//! The distribution over the options of one choice.

use rand::RngExt;
use tch::{Kind, Tensor};

use crate::Rng;
use crate::distribution::Likelihood;

/// `logits` are `[B, K]`, `actions` int64 `[B]`.
pub fn likelihood(logits: &Tensor, actions: &Tensor) -> Likelihood {
    // Laid out as [K, B], because libtorch vectorises along the last axis and K is often tiny.
    let log_probs = logits.tr().log_softmax(0, Kind::Float);
    Likelihood {
        entropy: -(log_probs.exp() * &log_probs).sum_dim_intlist(0, false, Kind::Float),
        log_probs: log_probs.gather(0, &actions.unsqueeze(0), false).squeeze_dim(0),
    }
}

/// Draws an action from one row of logits, and gives its log-probability.
pub fn sample(logits: &[f32], rng: &mut Rng) -> (i64, f32) {
    let (weights, total) = weigh(logits);
    let mut remaining = rng.random::<f64>() * total;
    let mut chosen = 0;
    // Should rounding leave some over, the last possible action takes it.
    for (action, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        chosen = action;
        remaining -= weight;
        if remaining < 0.0 {
            break;
        }
    }
    (chosen as i64, logits[chosen] - logits[likeliest(logits)] - total.ln() as f32)
}

/// As [`sample`], but it takes the likeliest action.
pub fn greedy(logits: &[f32]) -> (i64, f32) {
    (likeliest(logits) as i64, -weigh(logits).1.ln() as f32)
}

/// The first of any that tie.
fn likeliest(logits: &[f32]) -> usize {
    (1..logits.len())
        .fold(0, |best, action| if logits[action] > logits[best] { action } else { best })
}

/// Each action's odds against the likeliest, and their sum.
fn weigh(logits: &[f32]) -> (impl Iterator<Item = f64>, f64) {
    let highest = logits[likeliest(logits)];
    let weights = logits.iter().map(move |logit| f64::from((logit - highest).exp()));
    (weights.clone(), weights.sum())
}
