//! Starting, stopping and resuming.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, number, wait_for};

const ENDLESS: &str = "steps = 1e12\nenv.id = 'CartPole-v1'";

#[test]
fn ctrl_c_saves_and_the_same_command_resumes() {
    let sandbox = Sandbox::new(ENDLESS);
    let mut first = sandbox.train("");
    sandbox.wait_for_progress();
    sandbox.wait_for_progress();
    first.press_ctrl_c();
    let stopped = first.exits_with(Some(130)).summary();
    assert_eq!(stopped["finished"], false);
    assert!(sandbox.processes().is_empty());

    let budget = format!("--set steps={}", number(&stopped, "step") + 4096.0);
    let mut second = sandbox.train(&format!("{budget} --set ppo.clip=0.1"));
    let finished = second.succeeds();
    assert_eq!(number(&finished, "update"), number(&stopped, "update") + 2.0);
    assert!(second.log().contains("changed `ppo.clip` from 0.2 to 0.1"));
    let metrics = sandbox.metrics();
    assert!(metrics.is_sorted_by(|a, b| number(a, "step") < number(b, "step")));
    let config = std::fs::read_to_string(sandbox.path("run/config.toml")).unwrap();
    assert!(config.contains("clip = 0.1") && config.contains("gamma = 0.99"));

    assert_eq!(sandbox.train(&budget).succeeds()["step"], finished["step"]);
    assert_eq!(sandbox.metrics(), metrics);
}

#[test]
fn limits_on_open_mp_reach_the_envs_and_do_not_hang_the_learner() {
    let sandbox =
        Sandbox::new("steps = 1\nenv.factory = 'tasks:limited'\nfleet.learner_threads = 2");
    let limits =
        [("OMP_THREAD_LIMIT", "1"), ("OMP_DYNAMIC", "true"), ("OMP_MAX_ACTIVE_LEVELS", "0")];
    sandbox.start_with("troupe train task.toml --run-dir run", &limits).succeeds();
}

#[test]
fn no_process_outlives_the_launcher_even_with_an_env_stuck() {
    for (signal, code) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let sandbox = Sandbox::new("env.factory = 'tasks:Stubborn'");
        let mut train = sandbox.train("");
        wait_for("the env to stick", || sandbox.path("stuck").exists().then_some(()));
        // The launcher, the learner, an actor, its watchdog, its Python and that one's child.
        assert_eq!(sandbox.processes().len(), 6);
        train.signal(signal);
        train.exits_with(code);
        wait_for("every process to end", || sandbox.processes().is_empty().then_some(()));
    }
}

#[test]
fn a_learner_and_actors_started_apart_train_and_end_together() {
    let sandbox = Sandbox::new("steps = 100000\nenv.id = 'CartPole-v1'");
    let mut learner = sandbox.start("troupe-learner task.toml --run-dir run --listen 127.0.0.1:0");
    let address = sandbox.learner_address().address;
    let mut actors = [20, 7]
        .map(|envs| sandbox.start(&format!("troupe-actor --learner {address} --envs {envs}")));
    assert!(number(&learner.succeeds(), "episode_return") > 100.0);
    for (actor, envs) in actors.iter_mut().zip([20, 7]) {
        assert!(actor.exits_with(Some(0)).log().contains(&format!("running {envs} envs")));
    }
}

#[test]
fn a_budget_of_seconds_ends_the_run() {
    let sandbox = Sandbox::new(ENDLESS);
    let mut first = sandbox.train("");
    sandbox.wait_for_progress();
    first.signal(Signal::HUP);
    let seconds = number(&first.exits_with(Some(129)).summary(), "seconds") + 2.0;
    let summary = sandbox.train(&format!("--set seconds={seconds}")).succeeds();
    assert!(summary["finished"] == true && number(&summary, "seconds") >= seconds);
}
