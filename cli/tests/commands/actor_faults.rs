//! Actors that die, freeze, lag, or do not belong.

use std::collections::HashSet;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::proxy::Proxy;
use crate::sandbox::{ROOMS, Sandbox, number, wait_for};

#[test]
fn the_scenes_of_an_actor_that_is_frozen_cut_off_or_killed_move_and_it_can_come_back() {
    let sandbox = Sandbox::new(ROOMS);
    let learner = sandbox.learner("");
    let proxy = Proxy::new(&sandbox);
    let _steady = sandbox.actor("--name steady");
    let victim = sandbox.actor_at(proxy.address, "--name victim");
    let freeze = |is_on| victim.signal(if is_on { Signal::STOP } else { Signal::CONT });
    let faults: [&dyn Fn(bool); 2] = [&freeze, &|is_on| proxy.set_cut(is_on)];
    sandbox.wait_for_actors(2);
    for (done, set_fault) in faults.into_iter().enumerate() {
        sandbox.wait_for_every_scene();
        set_fault(true);
        sandbox.wait_for_actors(1);
        sandbox.wait_for_every_scene();
        assert_eq!(learner.log().matches("actor victim fell silent").count(), done + 1);
        set_fault(false);
        sandbox.wait_for_actors(2);
    }
    victim.signal(Signal::KILL);
    learner.wait_for_log("lost actor victim");
    sandbox.wait_for_every_scene();

    let made = sandbox.envs_made();
    let seeds: HashSet<_> = made.iter().map(|env| env["seed"].as_u64()).collect();
    assert!(made.len() > 8 && seeds.len() == made.len());
}

#[test]
fn with_no_actors_left_the_learner_waits_and_goes_on_with_the_next() {
    let sandbox = Sandbox::new(ROOMS);
    let learner = sandbox.learner("");
    let mut first = sandbox.actor("");
    sandbox.wait_for_progress();
    first.signal(Signal::TERM);
    first.exits_with(Some(143));
    learner.wait_for_log("no actors are left; waiting for one to join");
    let _second = sandbox.actor("--envs 3");
    sandbox.wait_for_every_scene();
}

#[test]
fn troupe_train_starts_a_killed_actor_again_and_sigkill_leaves_no_shared_memory() {
    let shared_files = || fs::read_dir("/dev/shm").unwrap().count();
    let (sandbox, before) = (Sandbox::new(ROOMS), shared_files());
    let mut train = sandbox.train("");
    sandbox.wait_for_progress();
    let actor = sandbox.envs_made()[0]["actor"].as_i64().unwrap();
    kill_process(Pid::from_raw(actor as i32).unwrap(), Signal::KILL).unwrap();
    train.wait_for_log("starting it again");
    sandbox.wait_for_every_scene();

    train.signal(Signal::KILL);
    train.exits_with(None);
    wait_for("every process to end", || sandbox.processes().is_empty().then_some(()));
    assert_eq!(shared_files(), before);
}

#[test]
fn nobody_waits_for_a_straggler_and_its_scenes_are_still_trained_on() {
    let sandbox = Sandbox::new(ROOMS);
    let learner = sandbox.learner("");
    let proxy = Proxy::with_delay(&sandbox, 50..=50, 0);
    let _distant = sandbox.actor_at(proxy.address, "--name distant");
    let _slow = sandbox.actor("--name slow --env-devices slow");
    learner.wait_for_log("actor slow is always late");
    let status = sandbox.start("troupe status run --json").succeeds();
    assert!(status["notices"].to_string().contains("is used: slow"), "{status}");
    sandbox.wait_for_every_scene();
    let metrics = sandbox.metrics();
    assert!(metrics.iter().all(|line| number(line, "lag") <= 1.0));
    assert!(number(metrics.last().unwrap(), "dropped_sequences") > 0.0);
    assert!(!learner.log().contains("silent"));
}

#[test]
fn a_slow_learner_makes_its_actors_wait_and_nothing_pile_up() {
    let sandbox = Sandbox::new("steps = 16384\nenv.factory = 'tasks:Tallied'\nppo.epochs = 50");
    let summary = sandbox.train("").succeeds();
    let taken: u64 = fs::read_to_string(sandbox.path("steps-taken")).unwrap().parse().unwrap();
    // The budget, and the two batches that may exist beyond it.
    assert!((16_384..=16_384 + 2 * 2048).contains(&taken), "{taken}");
    assert!(summary["dropped_sequences"] == 0 && summary["lag"] == 1.0);
}

#[test]
fn an_actor_with_other_code_or_data_is_refused_until_the_change_is_accepted() {
    let sandbox = Sandbox::new(ROOMS);
    let mut learner = sandbox.learner("");
    let first = sandbox.actor("");
    sandbox.wait_for_progress();
    let source = include_str!("tasks.py");
    let actor_with = |source: String| {
        fs::create_dir_all(sandbox.path("other")).unwrap();
        fs::write(sandbox.path("other/tasks.py"), source).unwrap();
        sandbox.actor("--data-root other")
    };
    let other_code = || actor_with(format!("{source}\nRooms.length = 9\n"));
    other_code().fails_with("a difference in module tasks");
    actor_with(source.replace("\"attic\": 10", "\"attic\": 11"))
        .fails_with("\"attic\" has 11 episodes, and not 10");
    actor_with(source.replace("\"attic\"", "\"atrium\"")).fails_with("scene \"attic\" is missing");
    let with_other_data = format!("troupe-actor --learner {}", sandbox.learner_address().address);
    sandbox
        .start_with(&with_other_data, &[("ROOMS_VERSION", "2")])
        .fails_with("the factory's `version`");
    let windows_copy = actor_with(source.replace('\n', "\r\n"));
    windows_copy.wait_for_log("running 4 envs");
    sandbox.wait_for_every_scene();
    assert!(!windows_copy.log().contains("refused"));

    drop((first, windows_copy));
    learner.signal(Signal::TERM);
    learner.exits_with(Some(143));
    let learner = sandbox.learner("");
    other_code().fails_with("--accept-env-change");
    drop(learner);
    let learner = sandbox.learner("--accept-env-change");
    let _changed = other_code();
    learner.wait_for_log("the env has changed since the checkpoint");
    sandbox.wait_for_every_scene();
}

#[test]
fn a_resumed_run_takes_up_new_scenes_and_keeps_the_counts_of_old_ones() {
    let sandbox = Sandbox::new(ROOMS);
    let before = sandbox.train("--set steps=2048").succeeds()["steps_by_scene"].clone();
    fs::write(sandbox.path("tasks.py"), include_str!("tasks.py").replace("\"attic\"", "\"zoo\""))
        .unwrap();
    let mut train = sandbox.train("--set steps=4096");
    let after = train.succeeds()["steps_by_scene"].clone();
    assert!(train.log().contains("changed since the checkpoint: scene \"attic\" is missing"));
    assert!(after["attic"] == before["attic"] && number(&after, "zoo") > 0.0);
    assert!(number(&after, "bath") > number(&before, "bath"));
}

#[test]
fn an_actor_of_another_run_is_refused() {
    let sandbox = Sandbox::new(ROOMS);
    let (learner, proxy) = (sandbox.learner(""), Proxy::new(&sandbox));
    let mut actor = sandbox.actor_at(proxy.address, "");
    sandbox.wait_for_every_scene();
    drop(learner);
    fs::remove_dir_all(sandbox.path("run")).unwrap();
    let _another = sandbox.learner("");
    actor.fails_with("it belongs to run");
}

#[test]
fn lockstep_gives_the_same_weights_under_any_delays_and_needs_every_actor() {
    let config = "steps = 10000\nenv.id = 'CartPole-v1'\nppo.batch = 16\nfleet = { lockstep = true, actors = 2 }";
    let start = |sandbox: &Sandbox, flags: &str, seed: u64| {
        let learner = sandbox.learner(flags);
        let actor = |(envs, seed)| {
            let proxy = Proxy::with_delay(sandbox, 0..=30, seed);
            let address = proxy.address;
            sandbox.start(&format!("troupe-actor --learner {address} --envs {envs} --cores 3"))
        };
        let mut fleet = [(3, seed), (2, seed + 1)];
        fleet.rotate_left(seed as usize % 2);
        (learner, fleet.map(actor))
    };
    let hash = |flags: &str, delay_seed: u64| {
        let sandbox = Sandbox::new(config);
        let (mut learner, _actors) = start(&sandbox, flags, delay_seed);
        learner.succeeds()["weights_sha256"].as_str().unwrap().to_owned()
    };
    let first = hash("", 10);
    assert_eq!(first, hash("", 21));
    assert_ne!(first, hash("--set seed=1", 10));

    let sandbox = Sandbox::new(config);
    let (mut learner, [_stays, leaves]) = start(&sandbox, "--set steps=1e12", 0);
    sandbox.wait_for_progress();
    drop(leaves);
    learner.fails_with("a run in lockstep needs every actor");
}

#[test]
fn devices_sizes_and_strictness_reach_the_envs() {
    let sandbox = Sandbox::new(&format!(
        "{ROOMS}fleet.scene_order = 'balanced'\nfleet.env_devices = ['a', 'b']"
    ));
    sandbox
        .train("--set fleet.strict_scenes=true --set fleet.envs=20 --set fleet.actors=2")
        .fails_with("8 scenes for 20 envs");
    let summary = sandbox.train("--set steps=512").succeeds();
    assert_eq!(
        summary["episodes_by_env"],
        serde_json::json!({ "0": 90, "1": 90, "2": 90, "3": 90 })
    );
    sandbox.train("--set steps=1024 --set fleet.env_devices=[]").succeeds();
    let devices: Vec<_> = sandbox.envs_made().iter().map(|env| env["device"].clone()).collect();
    assert_eq!(
        serde_json::json!(devices),
        serde_json::json!(["a", "b", "a", "b", null, null, null, null])
    );
}
