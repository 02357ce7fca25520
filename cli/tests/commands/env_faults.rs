//! Envs that raise, crash, hang or give NaN.

use troupe_store::RunDir;

use crate::sandbox::{ROOMS, Sandbox, number};

fn rooms(kwargs: &str) -> Sandbox {
    Sandbox::new(&format!("{}env.kwargs = {{ {kwargs} }}", ROOMS.replace("1e12", "20000")))
}

#[test]
fn an_env_that_fails_once_is_named_and_restarted_and_no_broken_episode_counts() {
    for (fault, cause) in [
        ("raise", "ValueError: the simulator broke"),
        ("segfault", "SIGSEGV"),
        ("hang", "it hung for 2 s"),
    ] {
        let sandbox = rooms(&format!("fault = '{fault}', scene = 'cellar', once = true"));
        let mut train = sandbox.train("--set limits.step_seconds=2 --set fleet.workers=2");
        assert_eq!(train.succeeds()["env_failures"], 1);
        let index = std::fs::read_to_string(sandbox.path("struck")).unwrap();
        let report = format!("actor local-0: env {index} (scene \"cellar\") failed in step");
        assert!(train.log().contains(&report) && train.log().contains(cause));
        // Only the two envs of that worker were made again.
        assert_eq!(sandbox.envs_made().len(), 4 + 2);
        assert!(sandbox.metrics().iter().all(|line| line["episode_return"] == 10.0));
        assert!(sandbox.processes().is_empty());
    }
}

#[test]
fn a_scene_that_keeps_failing_is_set_aside_and_costs_no_actor() {
    for fault in ["raise", "segfault in reset", "raise in build"] {
        let sandbox = rooms(&format!("fault = '{fault}', scene = 'cellar'"));
        let mut train = sandbox.train("--set fleet.actors=2 --set steps=60000");
        let summary = train.succeeds();
        assert_eq!(summary["scenes_set_aside"], serde_json::json!(["cellar"]), "{fault}");
        assert!((3.0..=5.0).contains(&number(&summary, "env_failures")));
        let steps = summary["steps_by_scene"].as_object().unwrap();
        assert!(
            steps.iter().all(|(name, steps)| (steps.as_u64() > Some(100)) == (name != "cellar"))
        );
        assert!(train.log().contains("scene \"cellar\" keeps failing"));
    }
}

#[test]
fn a_host_that_keeps_failing_is_ejected_and_takes_no_scene_with_it() {
    let sandbox = Sandbox::new(ROOMS);
    let learner = sandbox.learner("--set limits.failures=5");
    let _healthy = sandbox.actor("");
    sandbox.wait_for_progress();
    sandbox.actor("--name faulty --env-devices broken").fails_with("its envs keep failing");
    assert!(learner.log().contains("ejected actor faulty") && learner.log().contains("set aside"));
    sandbox.wait_for_every_scene();
}

#[test]
fn when_nothing_works_the_run_stops_with_the_cause() {
    let sandbox = rooms("fault = 'raise'");
    let mut learner = sandbox.learner("--set limits.failures=3");
    let mut actors = [(); 2].map(|()| sandbox.actor(""));
    learner.fails_with("ValueError: the simulator broke");
    actors.iter_mut().for_each(|actor| actor.fails_with("its envs keep failing"));
}

#[test]
fn a_learner_whose_env_no_actor_can_load_stops_with_the_cause() {
    let sandbox = Sandbox::new("env.factory = 'nowhere:make'");
    let mut learner = sandbox.learner("");
    for _ in 0..3 {
        sandbox.actor("").fails_with("there is no module 'nowhere'");
    }
    learner.fails_with("there is no module 'nowhere'");
}

#[test]
fn a_guest_that_fails_does_not_end_a_local_run() {
    let sandbox = Sandbox::new(ROOMS);
    let _train = sandbox.train("");
    sandbox.wait_for_progress();
    sandbox.actor("--python nowhere").fails_with("cannot run nowhere");
    sandbox.wait_for_every_scene();
}

#[test]
fn status_says_why_a_run_has_no_actor() {
    let sandbox = Sandbox::new(ROOMS);
    let learner = sandbox.learner("");
    sandbox.actor("--python nowhere").fails_with("cannot run nowhere");
    learner.wait_for_log("no actors are left");
    let status = sandbox.start("troupe status run --json").succeeds();
    assert!(status["notices"][0].as_str().unwrap().contains("cannot run nowhere"), "{status}");
}

#[test]
fn values_that_are_not_finite_are_named_and_reach_no_checkpoint() {
    for (fault, words) in
        [("nan observation", "NaN in `observation`"), ("infinite reward", "a reward of inf")]
    {
        let sandbox = rooms(&format!("fault = '{fault}', scene = 'cellar'"));
        let mut train = sandbox.train("--set network.normalize_observations=true");
        let summary = train.succeeds();
        assert!(number(&summary, "invalid_values") > 100.0 && summary["skipped_minibatches"] == 0);
        assert!(train.log().contains(&format!("(scene \"cellar\") gave {words}")));
        let checkpoint =
            RunDir::open(&sandbox.path("run")).unwrap().latest_checkpoint().unwrap().unwrap();
        for (name, array) in checkpoint.arrays {
            let leaf = troupe_common::space::Leaf::Box {
                dtype: array.dtype,
                shape: array.shape,
                low: None,
                high: None,
            };
            assert_eq!(leaf.find_invalid(&array.data), None, "{name}");
        }
    }
}

#[test]
fn an_env_that_gives_only_nan_stops_the_run_with_the_cause() {
    rooms("reward = nan").train("").fails_with("no step was usable: actor local-0: env 0");
}
