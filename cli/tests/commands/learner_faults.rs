//! A learner that is killed, stopped, starved or stuck.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Signal};

use crate::proxy::Proxy;
use crate::sandbox::{Process, ROOMS, Sandbox, number, wait_for};
use crate::synthetic::{connect, is_serving};

fn checkpoints(sandbox: &Sandbox) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path("run/checkpoints")).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Freezes it until it is caught with a checkpoint half written, and kills it there.
fn kill_during_a_save(sandbox: &Sandbox, learner: Process) {
    let is_saving = || checkpoints(sandbox).iter().any(|name| name.starts_with('.'));
    wait_for("a save", || {
        learner.signal(Signal::STOP);
        is_saving().then_some(()).or_else(|| {
            learner.signal(Signal::CONT);
            None
        })
    });
}

#[test]
fn cartpole_memory_is_learnt_through_kills_of_actors_and_of_the_learner() {
    let sandbox = Sandbox::new(include_str!("../../../examples/cartpole-memory.toml"));
    // The example's own budget would fail about one run in a hundred, kills or none.
    let flags = "--set steps=800000 --set output.checkpoint_seconds=0";
    let (mut learner, proxy) = (sandbox.learner(flags), Proxy::new(&sandbox));
    let actor = || sandbox.actor_at(proxy.address, "--envs 32");
    let (mut survivor, mut victim) = (actor(), actor());
    for kill in 0..6 {
        sandbox.wait_for_actors(2);
        victim.signal(Signal::KILL);
        learner.wait_for_log("lost actor");
        victim = actor();
        if kill % 2 == 0 {
            kill_during_a_save(&sandbox, learner)
        } else {
            drop(learner)
        }
        learner = sandbox.learner(flags);
        assert!(learner.log().contains("resuming at step"));
        wait_for("the actors", || (learner.log().matches("joined").count() >= 2).then_some(()));
    }
    let summary = learner.succeeds();
    survivor.exits_with(Some(0));
    victim.exits_with(Some(0));

    let metrics = sandbox.metrics();
    assert!(metrics.iter().any(|line| line["episode_return"].as_f64() >= Some(475.0)), "{summary}");
    assert!(metrics.is_sorted_by(|a, b| number(a, "step") < number(b, "step")));
    assert!(metrics.iter().all(|line| number(line, "step") == 2048.0 * number(line, "update")));
    assert_eq!(checkpoints(&sandbox).len(), 3);
}

#[test]
fn actors_keep_their_envs_and_take_the_older_weights_of_a_restarted_learner() {
    let sandbox = Sandbox::new(ROOMS);
    let flags = "--set output.checkpoint_seconds=1000 --set ppo.max_lag=0";
    let (learner, proxy) = (sandbox.learner(flags), Proxy::new(&sandbox));
    let _actor = sandbox.actor_at(proxy.address, "");
    wait_for("training", || (sandbox.metrics().len() > 5).then_some(()));
    drop(learner);
    let learner = sandbox.learner(flags);
    learner.wait_for_log("step 512,");
    sandbox.wait_for_progress();
    let metrics = sandbox.metrics();
    assert_eq!((&metrics[0]["update"], &metrics[1]["update"]), (&1.into(), &2.into()));
    assert!(metrics.iter().all(|line| number(line, "log_prob_gap") < 1e-4));
    assert_eq!(sandbox.envs_made().len(), 4);
}

#[test]
fn an_actor_gives_up_on_a_lost_learner_but_hears_that_a_run_is_complete() {
    let sandbox = Sandbox::new(ROOMS);
    let (mut learner, proxy) = (sandbox.learner(""), Proxy::new(&sandbox));
    let mut patient = sandbox.actor_at(proxy.address, "");
    let mut impatient = sandbox.actor_at(proxy.address, "--give-up-after 2");
    sandbox.wait_for_actors(2);
    learner.signal(Signal::TERM);
    learner.exits_with(Some(143));
    impatient.fails_with("--give-up-after");

    let mut finished = sandbox.learner("--set steps=1");
    assert_eq!(finished.succeeds()["finished"], true);
    patient.exits_with(Some(0));
}

#[test]
fn a_schedulers_signal_saves_and_exits_in_time_with_a_frozen_client() {
    for (signal, code) in [(Signal::TERM, 143), (Signal::USR1, 138)] {
        let sandbox = Sandbox::new("steps = 1e12\nenv.id = 'troupe:CartPole'");
        let mut learner = sandbox.learner("");
        let actor = sandbox.actor("");
        sandbox.wait_for_progress();
        sandbox.wait_for_progress();
        actor.signal(Signal::STOP);
        let signalled = Instant::now();
        learner.signal(signal);
        let step = number(&learner.exits_with(Some(code)).summary(), "step");
        assert!(signalled.elapsed() < Duration::from_secs(10));
        assert!(checkpoints(&sandbox).contains(&format!("step-{step:012}.safetensors")));
    }
}

#[test]
fn after_a_full_disk_or_a_damaged_checkpoint_the_one_before_loads() {
    let sandbox = Sandbox::new(ROOMS);
    let (mut learner, proxy) = (sandbox.learner(""), Proxy::new(&sandbox));
    let _actor = sandbox.actor_at(proxy.address, "");
    wait_for("checkpoints", || (checkpoints(&sandbox).len() >= 3).then_some(()));
    // Writing fails part of the way through, as on a full disk. The log is a file too, but smaller.
    learner.limit(Resource::Fsize, 100_000);
    learner.fails_with("cannot write run/checkpoints/step-");

    let names = checkpoints(&sandbox);
    let [_, before, newest] = &names[..] else { panic!("{names:?}") };
    let step = |name: &str| format!("resuming at step {},", name[5..17].parse::<u64>().unwrap());
    let learner = sandbox.learner("--set output.checkpoint_seconds=1000");
    assert!(learner.log().contains(&step(newest)));
    drop(learner);

    fs::write(sandbox.path("run/checkpoints").join(newest), "torn").unwrap();
    let learner = sandbox.learner("");
    assert!(learner.log().contains("is damaged") && learner.log().contains(&step(before)));
    sandbox.wait_for_every_scene();
}

#[test]
fn no_lease_expires_while_a_scene_loads_or_the_learner_stands_still() {
    let sandbox =
        Sandbox::new(&format!("{ROOMS}limits.step_seconds = 1\nenv.kwargs.fault = 'load slowly'"));
    let (learner, actor) = (sandbox.learner(""), sandbox.actor(""));
    sandbox.wait_for_every_scene();
    assert!(sandbox.path("struck").exists());
    learner.signal(Signal::STOP);
    sleep(Duration::from_secs(7));
    learner.signal(Signal::CONT);
    sandbox.wait_for_every_scene();
    assert_eq!(actor.log().matches("joined").count(), 1);
    assert_eq!(sandbox.metrics().last().unwrap()["env_failures"], 0);
}

#[tokio::test]
async fn a_hung_update_fails_the_health_check_and_then_the_learner() {
    let sandbox = Sandbox::new(
        "env.id = 'troupe:CartPole'\nnetwork.hidden = 512\nppo.epochs = 1000\nlimits.update_seconds = 2",
    );
    let mut learner = sandbox.learner("");
    let channel = connect(sandbox.learner_address().address).await.unwrap();
    assert!(is_serving(channel.clone()).await);
    let _actor = sandbox.actor("");
    while is_serving(channel.clone()).await {
        assert!(sandbox.metrics().is_empty());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(learner.is_running());
    learner.fails_with("training has hung");
}

#[test]
fn running_out_of_memory_ends_the_learner_with_the_cause() {
    let sandbox =
        Sandbox::new("env.id = 'troupe:CartPole'\nnetwork.mlp = [8192, 8192, 8192, 8192, 64]");
    let mut learner = sandbox.learner("");
    learner.limit(Resource::As, learner.memory_bytes("VmSize") + (600 << 20));
    let _actor = sandbox.actor("");
    learner.fails_with("can't allocate memory");
}

#[test]
fn a_run_whose_every_gradient_overflows_ends_with_the_cause_and_saves_nothing() {
    let sandbox = Sandbox::new(&format!(
        "{ROOMS}network.normalize_returns = false\nenv.kwargs.reward = 1e30"
    ));
    let mut train = sandbox.train("");
    train.fails_with("in 10 updates in a row, no gradient was finite");
    assert!(
        train.log().contains("skipped 16 minibatch(es) of update 1")
            && checkpoints(&sandbox).is_empty()
    );
}

#[test]
fn idle_connections_leave_the_learner_descriptors_for_its_checkpoints() {
    let sandbox = Sandbox::new(ROOMS);
    let (learner, _actor) = (sandbox.learner(""), sandbox.actor(""));
    sandbox.wait_for_progress();
    learner.limit(Resource::Nofile, 128);
    let address = sandbox.learner_address().address;
    let _idle: Vec<_> = (0..200).map(|_| std::net::TcpStream::connect(address).unwrap()).collect();
    let saved = checkpoints(&sandbox);
    wait_for("three checkpoints", || {
        checkpoints(&sandbox).iter().all(|name| !saved.contains(name)).then_some(())
    });
}
