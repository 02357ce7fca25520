//! The distribution over any action space: a categorical for each choice, and a Gaussian for each
//! real number, all independent.
//!
//! Its parameters are one row: the logits of every choice, then the means, then the logarithms of the
//! standard deviations. Actions are [raw](troupe_common::action).

use std::f32::consts::{LN_2, TAU};

use rand::RngExt;
use rand_distr::StandardNormal;
use tch::{Kind, Tensor};
use troupe_common::action::ActionLayout;

use crate::features::Affines;
use crate::host::{as_kind, kind_of};
use crate::{Rng, categorical};

/// The logit of an option that is not allowed. It is finite, so that its entropy is 0 and not NaN, and
/// so that a choice with no option allowed is uniform.
pub const MASKED: f32 = -1e9;

/// What a loss needs to know of a distribution and the actions taken under it. Both are `[B]`.
pub struct Likelihood {
    pub log_probs: Tensor,
    pub entropy: Tensor,
}

/// The three parts of `[B, P]` parameters. Any may be empty.
pub fn split(layout: &ActionLayout, parameters: &Tensor) -> [Tensor; 3] {
    let (options, reals) = (layout.options() as i64, layout.reals.len() as i64);
    [(0, options), (options, reals), (options + reals, reals)]
        .map(|(start, length)| parameters.narrow(1, start, length))
}

/// `actions` are `[B, A]`.
pub fn likelihood(layout: &ActionLayout, parameters: &Tensor, actions: &Tensor) -> Likelihood {
    let (mut parts, mut option, mut place) = (Vec::new(), 0, 0);
    // Neighbours of one size go together.
    for run in layout.choices.chunk_by(|a, b| a.n == b.n) {
        let (count, n) = (run.len() as i64, run[0].n as i64);
        let logits = if parameters.size()[1] == n {
            parameters.shallow_clone()
        } else {
            parameters.narrow(1, option, count * n).reshape([-1, n])
        };
        let each = categorical::likelihood(
            &logits,
            &actions.narrow(1, place, count).to_kind(Kind::Int64).reshape([-1]),
        );
        let total =
            |terms: Tensor| if count == 1 { terms } else { sum_rows(terms.view([-1, count])) };
        parts.push(Likelihood { log_probs: total(each.log_probs), entropy: total(each.entropy) });
        (option, place) = (option + count * n, place + count);
    }
    if !layout.reals.is_empty() {
        let [_, means, log_stds] = split(layout, parameters);
        let deviations =
            (actions.narrow(1, place, layout.reals.len() as i64) - means) / log_stds.exp();
        let half_log_tau = f64::from(TAU).ln() / 2.0;
        parts.push(Likelihood {
            log_probs: sum_rows(deviations.square() * -0.5 - &log_stds - half_log_tau),
            entropy: sum_rows(log_stds + (half_log_tau + 0.5)),
        });
    }
    let add = |a: Likelihood, b: Likelihood| Likelihood {
        log_probs: a.log_probs + b.log_probs,
        entropy: a.entropy + b.entropy,
    };
    parts.into_iter().reduce(add).expect("an action has parts")
}

/// Adds an action to `actions`, from one row of parameters, and gives its log-probability. Without a
/// generator it takes the likeliest.
///
/// This runs on the host, where it is cheaper than libtorch's dispatch alone and where the generator
/// is the env's own.
pub fn choose(
    layout: &ActionLayout,
    mut row: &[f32],
    mut rng: Option<&mut Rng>,
    actions: &mut Vec<f32>,
) -> f32 {
    let mut total = choose_options(layout, &mut row, rng.as_deref_mut(), actions);
    let (means, log_stds) = row.split_at(layout.reals.len());
    for (mean, log_std) in means.iter().zip(log_stds) {
        let std = log_std.exp();
        let action =
            mean + std * rng.as_mut().map_or(0.0, |rng| rng.sample::<f32, _>(StandardNormal));
        actions.push(action);
        total += -0.5 * ((action - mean) / std).powi(2) - log_std - TAU.ln() / 2.0;
    }
    total
}

/// As [`choose`], uniformly: among the options that `mask` allows, and between the bounds.
pub fn choose_at_random(
    layout: &ActionLayout,
    mask: Option<&[u8]>,
    rng: &mut Rng,
    actions: &mut Vec<f32>,
) -> f32 {
    let logit =
        |option: usize| if mask.is_none_or(|mask| mask[option] != 0) { 0.0 } else { MASKED };
    let logits: Vec<f32> = (0..layout.options()).map(logit).collect();
    let total = choose_options(layout, &mut &logits[..], Some(rng), actions);
    actions.extend(layout.reals.iter().map(|_| rng.random_range(-1f32..1.0)));
    total - LN_2 * layout.reals.len() as f32
}

/// Takes the logits off `row`.
fn choose_options(
    layout: &ActionLayout,
    row: &mut &[f32],
    mut rng: Option<&mut Rng>,
    actions: &mut Vec<f32>,
) -> f32 {
    let mut total = 0.0;
    for choice in &layout.choices {
        let logits = row.split_off(..choice.n).expect("the row has every logit");
        let (option, log_prob) = rng
            .as_mut()
            .map_or_else(|| categorical::greedy(logits), |rng| categorical::sample(logits, rng));
        actions.push(option as f32);
        total += log_prob;
    }
    total
}

/// The likeliest actions as the env takes them, `[B, size]` for each leaf, in operations that can be
/// exported. The constants are made first, as a trace would not see them filled.
pub fn likeliest(layout: &ActionLayout) -> impl Fn(&Tensor) -> Vec<Tensor> {
    let affines: Vec<_> = (layout.leaves.iter())
        .map(|(dtype, places)| {
            dtype.is_float().then(|| {
                Affines::new(&layout.reals[places.clone()], kind_of(*dtype), tch::Device::Cpu)
            })
        })
        .collect();
    move |parameters| {
        let (mut option, mut leaves) = (0, Vec::new());
        for ((dtype, places), affines) in layout.leaves.iter().zip(&affines) {
            let kind = kind_of(*dtype);
            if let Some(affines) = affines {
                let means = parameters.narrow(
                    1,
                    (layout.options() + places.start) as i64,
                    places.len() as i64,
                );
                leaves.push(affines.forward(&as_kind(&means, kind)));
                continue;
            }
            let mut parts = Vec::new();
            for run in layout.choices[places.clone()].chunk_by(|a, b| a == b) {
                let (count, n) = (run.len() as i64, run[0].n as i64);
                parts.push(
                    parameters
                        .narrow(1, option, count * n)
                        .reshape([-1, count, n])
                        .argmax(2, false)
                        + run[0].start,
                );
                option += count * n;
            }
            leaves.push(as_kind(&crate::encoder::join(parts), kind));
        }
        leaves
    }
}

fn sum_rows(terms: Tensor) -> Tensor {
    terms.sum_dim_intlist(1, false, Kind::Float)
}
