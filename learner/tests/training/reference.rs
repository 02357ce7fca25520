//! GAE and the PPO losses against DI-engine's recorded results.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use serde_json::Value;
use tch::{Kind, Tensor};
use troupe_common::rollout::Outcome;
use troupe_learner::training::loss::{self, Coefficients, Targets};
use troupe_learner::training::returns::{Steps, gae};
use troupe_policy::categorical::{self, Likelihood};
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

#[test]
fn gae_matches_the_reference() {
    for case in cases("gae") {
        let input = |name: &str| numbers(&case["inputs"][name]);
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
        let param = |name: &str| numbers(&case["params"][name])[0];
        let advantages = gae(&steps, param("gamma"), param("lambda"));
        assert_outputs(&case, |name| match name {
            "advantage" => advantages.clone(),
            "return" => advantages.iter().zip(steps.values).map(|(a, value)| a + value).collect(),
            other => panic!("unknown output {other}"),
        });
    }
}

/// Troupe has no continuous actions, but its loss takes any distribution.
fn gaussian(mean: &Tensor, std: &Tensor, action: &Tensor) -> Likelihood {
    let total = |terms: Tensor| terms.sum_dim_intlist(1, false, Kind::Float);
    Likelihood {
        log_probs: total(((action - mean) / std).square() * -0.5 - std.log() - TAU.ln() / 2.0),
        entropy: total(std.log() + (TAU.ln() + 1.0) / 2.0),
    }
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
            if params["distribution"] == "gaussian" {
                return gaussian(of("mean"), of("std"), &inputs["action"]);
            }
            categorical::likelihood(of("logits"), &inputs["action"].to_kind(Kind::Int64))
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
            entropy: Tensor::from(params["entropy_coef"].as_f64().unwrap() as f32).to(device),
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
