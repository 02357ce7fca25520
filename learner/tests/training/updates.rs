//! Whole updates, on made-up batches.

use std::sync::Arc;

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use troupe_common::config::Config;
use troupe_common::rollout::{Episode, Outcome, Rollout};
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_learner::fleet::Part;
use troupe_learner::training::{Trainer, batch};
use troupe_policy::Rng;

use crate::DEVICE;

const STEPS: usize = 6;
const ENVS: usize = 4;
const ROWS: usize = STEPS * ENVS;
const HIDDEN: usize = 8;

fn trainer(overrides: &[&str]) -> Trainer {
    let overrides: Vec<_> = overrides.iter().map(ToString::to_string).collect();
    let text = format!(
        "env.id = 'Unused-v0'\nnetwork = {{ hidden = {HIDDEN}, normalize_observations = true }}\nppo.minibatches = 2"
    );
    let observation = Leaf::Box { dtype: DType::Float32, shape: vec![1], low: None, high: None };
    let action = Leaf::Discrete { n: 2, start: 0 };
    let trees = SpaceTrees {
        has_mask: false,
        observation: Tree::Leaf(observation),
        action: Tree::Leaf(action),
    };
    let config = Config::parse(&text, &overrides).unwrap();
    Trainer::new(&config, &Spaces::try_from(trees).unwrap(), *DEVICE).unwrap()
}

fn column(values: &[f32]) -> Vec<Bytes> {
    vec![Bytes::copy_from_slice(bytemuck::cast_slice(values))]
}

fn random_batch(seed: u64) -> Rollout {
    let mut rng = Rng::seed_from_u64(seed);
    let mut floats = |count| (0..count).map(|_| rng.random_range(-1.0..3.0)).collect::<Vec<f32>>();
    Rollout {
        envs: ENVS,
        state: floats(ENVS * HIDDEN),
        first_mask: vec![true; ENVS],
        observations: column(&floats(ROWS)),
        actions: (0..ROWS).map(|row| (row % 2) as f32).collect(),
        log_probs: vec![0.5f32.ln(); ROWS],
        values: floats(ROWS),
        next_values: floats(ROWS),
        rewards: floats(ROWS),
        outcomes: vec![Outcome::Running; ROWS],
        episode_ids: (0..ROWS as u64).collect(),
        scene_ids: vec![-1; ROWS],
        ..Default::default()
    }
}

fn saved<T: bytemuck::Pod>(trainer: &Trainer, name: &str) -> Vec<T> {
    bytemuck::pod_collect_to_vec(&trainer.save()[name].data)
}

#[test]
fn a_reward_on_the_last_step_alone_favours_its_action() {
    let bias_after = |last_reward: f32| {
        let zeros = || vec![0.0; ROWS];
        let mut batch =
            Rollout { rewards: zeros(), values: zeros(), next_values: zeros(), ..random_batch(0) };
        batch.rewards[ROWS - 1] = last_reward;
        assert_eq!(batch.actions[ROWS - 1], 1.0);
        let mut trainer = trainer(&["ppo.entropy_coef=0", "ppo.lambda=0", "ppo.minibatches=1"]);
        trainer.update(&batch, 0.0, &|| false);
        saved::<f32>(&trainer, "policy.action_head.bias")
    };
    assert_eq!(bias_after(0.0), [0.0; 2]);
    assert!(matches!(bias_after(1.0)[..], [other, rewarded] if other < 0.0 && rewarded > 0.0));
}

#[test]
fn the_scale_of_the_rewards_changes_only_the_units_of_the_values() {
    let weights_with = |scale: f32| {
        let mut trainer = trainer(&[]);
        for mut batch in (0..3).map(random_batch) {
            for column in [&mut batch.rewards, &mut batch.values, &mut batch.next_values] {
                column.iter_mut().for_each(|value| *value *= scale);
            }
            trainer.update(&batch, 0.0, &|| false);
        }
        troupe_policy::host::to_vec::<f32>(&trainer.policy().parameters().trained())
    };
    for scale in [1e-4, 1e4] {
        let pairs = weights_with(1.0).into_iter().zip(weights_with(scale));
        assert!(pairs.map(|(a, b)| (a - b).abs()).all(|difference| difference < 1e-4), "{scale}");
    }
}

#[test]
fn an_update_moves_every_weight_matrix() {
    let mut trainer = trainer(&[]);
    let before = trainer.save();
    trainer.update(&random_batch(0), 0.0, &|| false);
    for (name, array) in trainer.save().iter().filter(|(name, _)| name.starts_with("policy.")) {
        assert_ne!(array, &before[name], "{name}");
    }
}

#[test]
fn a_step_spent_resetting_is_not_trained_on() {
    let weights_with = |junk: f32| {
        let mut batch = random_batch(1);
        let row = 2 * ENVS;
        (batch.outcomes[row - ENVS], batch.outcomes[row]) = (Outcome::Truncated, Outcome::Void);
        let mut observations: Vec<f32> = bytemuck::pod_collect_to_vec(&batch.observations[0]);
        (observations[row], batch.rewards[row], batch.values[row]) = (junk, junk, junk);
        batch.observations = column(&observations);
        let mut trainer = trainer(&[]);
        trainer.update(&batch, 0.0, &|| false);
        bytemuck::pod_collect_to_vec::<u8, f32>(&trainer.weights())
    };
    let pairs = weights_with(0.0).into_iter().zip(weights_with(9.0));
    assert!(pairs.map(|(a, b)| (a - b).abs()).all(|difference| difference < 1e-5));
}

#[test]
fn a_batch_that_overflows_or_is_void_changes_nothing() {
    let mut trainer = trainer(&[]);
    trainer.update(&random_batch(0), 0.0, &|| false);
    let before = trainer.save();
    for batch in [
        Rollout { rewards: vec![f32::MAX; ROWS], ..random_batch(1) },
        Rollout { outcomes: vec![Outcome::Void; ROWS], ..random_batch(1) },
    ] {
        assert!(trainer.update(&batch, 0.0, &|| false).metrics.is_none());
        assert!(trainer.save() == before);
    }
}

#[test]
fn a_stop_ends_an_update_after_its_minibatch() {
    let mut trainer = trainer(&[]);
    trainer.update(&random_batch(0), 0.0, &|| true);
    assert_eq!(saved::<f64>(&trainer, "adam.steps"), [1.0]);
}

#[test]
fn normalisers_hold_the_moments_of_everything_seen() {
    let (mut trainer, mut seen) = (trainer(&[]), Vec::new());
    for batch in (0..3).map(random_batch) {
        trainer.update(&batch, 0.0, &|| false);
        let observations: Vec<f32> = bytemuck::pod_collect_to_vec(&batch.observations[0]);
        seen.extend(observations.into_iter().map(f64::from));
    }
    let mean = seen.iter().sum::<f64>() / seen.len() as f64;
    let variance = seen.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / seen.len() as f64;
    for (name, expected) in [("mean", mean), ("std", variance.sqrt())] {
        let actual: Vec<f32> = saved(&trainer, &format!("policy.normalizer.observation.{name}"));
        assert!((f64::from(actual[0]) - expected).abs() < 1e-6, "{name}");
    }
}

#[test]
fn saving_and_restoring_between_updates_changes_no_bit() {
    let train = |trainer: &mut Trainer, seeds: std::ops::Range<u64>| {
        for seed in seeds {
            trainer.update(&random_batch(seed), 0.5, &|| false);
        }
    };
    let mut straight = trainer(&[]);
    train(&mut straight, 0..3);
    let mut restored = trainer(&["seed=99"]);
    restored.restore(&straight.save()).unwrap();
    assert!(restored.save() == straight.save());
    // A GPU adds in no fixed order.
    if !DEVICE.is_cuda() {
        train(&mut straight, 3..5);
        train(&mut restored, 3..5);
        assert!(restored.save() == straight.save());
    }
}

#[test]
fn a_batch_joins_the_chosen_sequences_with_their_episodes() {
    let episode = |env| Episode { env, reward: env as f64, length: 1, ..Default::default() };
    let rollout =
        Arc::new(Rollout { episodes: (0..ENVS).map(episode).collect(), ..random_batch(2) });
    let part = |envs| Part { rollout: rollout.clone(), envs };
    assert_eq!(batch::join(&[part(0..1), part(1..ENVS)]), *rollout);

    let joined = batch::join(&[part(3..4), part(0..2)]);
    assert_eq!(joined.episode_ids[..6], [3, 0, 1, 7, 4, 5]);
    assert_eq!(joined.state[..HIDDEN], rollout.state[3 * HIDDEN..]);
    let episodes: Vec<_> = joined.episodes.iter().map(|e| (e.env, e.reward)).collect();
    assert_eq!(episodes, [(0, 3.0), (1, 0.0), (2, 1.0)]);
}

#[test]
fn a_batchs_episodes_are_in_the_order_of_their_ending_whichever_actor_had_them() {
    let part = |ends: [usize; 2]| {
        let mut rollout = random_batch(0);
        for end in ends {
            rollout.outcomes[end * ENVS] = Outcome::Terminated;
            rollout.episodes.push(Episode { reward: end as f64, ..Default::default() });
        }
        Part { rollout: Arc::new(rollout), envs: 0..ENVS }
    };
    let episodes = batch::join(&[part([1, 5]), part([0, 3])]).episodes;
    assert!(episodes.iter().map(|episode| episode.reward).eq([0.0, 1.0, 3.0, 5.0]));
}
