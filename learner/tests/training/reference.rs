//! GAE, V-trace and the PPO losses against DI-engine's recorded results.

use std::collections::BTreeMap;

use serde_json::Value;
use tch::Tensor;
use troupe_common::action::ActionLayout;
use troupe_common::feature::Affine;
use troupe_common::rollout::Outcome;
use troupe_common::space::Choice;
use troupe_learner::training::loss::{self, Coefficients, Targets};
use troupe_learner::training::returns::{Estimates, Steps, Truncation, gae, vtrace};
use troupe_policy::distribution;
use troupe_policy::host::to_vec;

use crate::DEVICE;

fn cases(group: &str) -> Vec<Value> {
    let path = std::env::var("TROUPE_REFERENCE_DIR").unwrap() + "/returns.json";
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let cases = serde_json::from_str::<Value>(&text).unwrap()[group].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

/// Of a tensor, or of a plain number.
fn numbers(value: &Value) -> Vec<f32> {
    let number = |value: &Value| match value {
        Value::Bool(flag) => f32::from(*flag),
        Value::String(word) => word.parse().unwrap(),
        _ => value.as_f64().unwrap() as f32,
    };
    match value["data"].as_array() {
        Some(data) => data.iter().map(number).collect(),
        None => vec![number(value)],
    }
}

fn shape(tensor: &Value) -> Vec<i64> {
    serde_json::from_value(tensor["shape"].clone()).unwrap()
}

/// Uses the tolerance of reference/README.md.
fn assert_outputs(case: &Value, result: impl Fn(&str) -> Vec<f32>) {
    for (name, expected) in case["outputs"].as_object().unwrap() {
        let (actual, expected) = (result(name), numbers(expected));
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.into_iter().zip(expected) {
            let is_close = (actual - expected).abs() <= 2e-5 + 1e-5 * expected.abs();
            assert!(is_close, "{} {name}: {actual} is not {expected}", case["name"]);
        }
    }
}

/// `estimate` takes the steps, and the numbers of an input or a parameter by its name.
fn check_estimates(group: &str, estimate: impl Fn(&Steps, &dyn Fn(&str) -> Vec<f32>) -> Estimates) {
    for case in cases(group) {
        let input =
            |name: &str| numbers(case["inputs"].get(name).unwrap_or_else(|| &case["params"][name]));
        let outcomes: Vec<_> = (input("terminated").into_iter().zip(input("truncated")))
            .map(|flags| match flags {
                (1.0, _) => Outcome::Terminated,
                (_, 1.0) => Outcome::Truncated,
                _ => Outcome::Running,
            })
            .collect();
        let steps = Steps {
            envs: shape(&case["inputs"]["reward"])[1] as usize,
            rewards: &input("reward"),
            values: &input("value"),
            next_values: &input("next_value"),
            outcomes: &outcomes,
        };
        let estimates = estimate(&steps, &input);
        assert_outputs(&case, |name| match name {
            "advantage" => estimates.advantages.clone(),
            "return" | "target" => estimates.returns.clone(),
            other => panic!("unknown output {other}"),
        });
    }
}

#[test]
fn gae_matches_the_reference() {
    check_estimates("gae", |steps, input| gae(steps, input("gamma")[0], input("lambda")[0]));
}

#[test]
fn vtrace_matches_the_reference() {
    check_estimates("vtrace", |steps, input| {
        let log_probs = input("logp_target").into_iter().zip(input("logp_behaviour"));
        let ratios = Vec::from_iter(log_probs.map(|(now, then)| (now - then).exp()));
        let [gamma, lambda, rho, c, policy_rho] =
            ["gamma", "lambda", "rho_max", "c_max", "pg_rho_max"].map(|name| input(name)[0]);
        vtrace(steps, &ratios, gamma, lambda, Truncation { rho, c, policy_rho })
    });
}

#[test]
fn the_ppo_losses_and_their_gradients_match_the_reference() {
    let device = *DEVICE;
    for case in cases("ppo") {
        let inputs: BTreeMap<&str, Tensor> = (case["inputs"].as_object().unwrap().iter())
            .map(|(name, value)| {
                let tensor = Tensor::from_slice(&numbers(value)).reshape(shape(value)).to(device);
                (name.as_str(), tensor.set_requires_grad(name.ends_with("_new")))
            })
            .collect();
        let params = &case["params"];
        let likelihood = |age: &str| {
            let of = |name: &str| &inputs[&*format!("{name}_{age}")];
            let mut layout = ActionLayout::default();
            let parameters = if params["distribution"] == "gaussian" {
                layout.reals = vec![Affine::new(1.0, 0.0); of("mean").size()[1] as usize];
                Tensor::cat(&[of("mean"), &of("std").log()], 1)
            } else {
                layout.choices = vec![Choice { n: of("logits").size()[1] as usize, start: 0 }];
                of("logits").shallow_clone()
            };
            let actions = inputs["action"].view([-1, layout.width() as i64]);
            distribution::likelihood(&layout, &parameters, &actions)
        };
        let targets = Targets {
            old_log_probs: likelihood("old").log_probs,
            old_values: inputs["value_old"].copy(),
            advantages: inputs["advantage"].copy(),
            returns: inputs["return"].copy(),
            weights: inputs["weight"].copy(),
        };
        let coefficients = Coefficients {
            clip: params["clip"].as_f64().unwrap(),
            dual_clip: params["dual_clip"].as_f64(),
            value_clip: params["value_clip"] == true,
            value: params["value_coef"].as_f64().unwrap(),
            entropy: params["entropy_coef"].as_f64().unwrap(),
        };
        let losses = loss::ppo(&likelihood("new"), &inputs["value_new"], &targets, &coefficients);
        losses.total.backward();
        assert_outputs(&case, |name| match name {
            "policy_loss" => to_vec(&losses.policy),
            "value_loss" => to_vec(&losses.value),
            "entropy" => to_vec(&losses.entropy),
            "total" => to_vec(&losses.total),
            "approx_kl" => to_vec(&losses.approx_kl),
            "clip_fraction" => to_vec(&losses.clip_fraction),
            _ => to_vec(&inputs[name.strip_prefix("grad_").unwrap()].grad()),
        });
    }
}
