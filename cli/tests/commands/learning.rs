//! Short runs with known answers. `make learning` has the long ones.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, number};

#[test]
fn cartpole_without_velocities_is_learnt_with_memory_and_not_without() {
    let score = |memory: &str| {
        let sandbox = Sandbox::new("");
        let flags = format!("--run-dir run --cores 2 --set network.memory={memory}");
        sandbox.start(&format!("troupe train cartpole-memory {flags}")).succeeds();
        let returns = sandbox.metrics().into_iter().map(|line| number(&line, "episode_return"));
        returns.fold(0.0, f64::max)
    };
    assert!(score("gru") > 400.0);
    assert!(score("none") < 100.0);
}

#[test]
fn an_image_in_a_dict_is_learnt() {
    let config = "steps = 6000\nenv.factory = 'tasks:Pixels'\nppo.rollout = 4";
    let flags = "--set network.cnn_features=32 --set ppo.learning_rate=5e-4";
    assert!(number(&Sandbox::new(config).train(flags).succeeds(), "episode_return") > 0.9);
}

#[test]
fn without_lag_the_learner_agrees_with_the_actors_across_resets() {
    // Eight cores bring overlapping groups, several Python processes and a threaded learner.
    for (memory, cores) in [("gru", 2), ("lstm", 2), ("gru", 8), ("lstm", 8)] {
        let sandbox = Sandbox::new(
            "steps = 20000\nenv.id = 'CartPole-v1'\nnetwork.layers = 2\nppo.max_lag = 0\n\
             network.normalize_observations = true\nfleet.actors = 2\noutput.metrics_seconds = 0",
        );
        let flags = format!("--cores {cores} --set network.memory={memory}");
        let summary =
            sandbox.start(&format!("troupe train task.toml --run-dir run {flags}")).succeeds();
        // Many more episodes than one for each env, so resets fall inside rollouts.
        assert!(number(&summary, "episodes") > 300.0);
        assert_eq!(sandbox.metrics().len(), 10);
        for line in sandbox.metrics() {
            assert!(number(&line, "lag") == 0.0 && number(&line, "log_prob_gap") < 1e-4, "{line}");
        }
    }
}

#[test]
fn overlapping_groups_of_uneven_sizes_learn_and_drop_nothing() {
    let sandbox = Sandbox::new("steps = 100000\nenv.id = 'CartPole-v1'\nfleet.envs = 45");
    let summary = sandbox.start("troupe train task.toml --run-dir run --cores 6").succeeds();
    assert!(number(&summary, "episode_return") > 100.0 && summary["dropped_sequences"] == 0);
}

#[test]
fn a_time_limit_does_not_cut_the_value_of_an_endless_reward() {
    // With memory, the final observation is a sixth step, whose value is only extrapolated.
    for (memory, tolerance) in [("none", 0.1), ("gru", 0.5)] {
        let sandbox = Sandbox::new(
            "steps = 300000\nppo.gamma = 0.9\nppo.rollout = 16\nppo.final_learning_rate_scale = 1\n\
             [env]\nfactory = 'tasks:Choiceless'\n\
             wrappers = [{ id = 'gymnasium.wrappers:TimeLimit', kwargs.max_episode_steps = 5 }]",
        );
        let summary = sandbox.train(&format!("--set network.memory={memory}")).succeeds();
        assert_eq!(number(&summary, "episode_return"), 5.0);
        // Treated as endings, the limits would hold it under 4.1.
        assert!((number(&summary, "value_mean") - 10.0).abs() < tolerance, "{summary}");
    }
}

#[test]
fn each_env_plays_only_its_own_share_of_the_minigrid_levels() {
    let sandbox = Sandbox::new(
        "steps = 2000\nppo.batch = 4\nfleet = { actors = 2, envs = 4 }\n\
         env = { factory = 'tasks:Levels', scenes = '*', kwargs.sensors = ['image'] }",
    );
    let summary = sandbox.train("").succeeds();

    let names = |list: &Value| serde_json::from_value::<BTreeSet<String>>(list.clone()).unwrap();
    let (mut owners, mut seeds) = (BTreeMap::new(), BTreeSet::new());
    for index in 0..4 {
        let record = std::fs::read(sandbox.path(&format!("env-{index}.json"))).unwrap();
        let env: Value = serde_json::from_slice(&record).unwrap();
        assert_eq!((&env["device"], &env["sensors"]), (&json!("cpu"), &json!(["image"])));
        assert!(seeds.insert(env["seed"].as_u64()));
        assert_eq!(names(&env["scenes"]).len(), 2);
        assert_eq!(names(&env["played"]), names(&env["scenes"]));
        for scene in names(&env["played"]) {
            assert_eq!(owners.insert(scene, env["actor"].as_u64()), None);
        }
    }
    assert_eq!(owners.values().collect::<BTreeSet<_>>().len(), 2);

    let steps: BTreeMap<String, u64> =
        serde_json::from_value(summary["steps_by_scene"].clone()).unwrap();
    assert!(steps.keys().eq(owners.keys()) && steps.values().all(|&count| count > 0));
    assert_eq!(summary["step"], steps.values().sum::<u64>());
}
