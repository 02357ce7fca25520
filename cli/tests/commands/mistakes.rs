//! Each gives one message that names the cause, and loses nothing.

use std::fs;
use std::net::TcpListener;

use crate::sandbox::Sandbox;

const SHORT: &str = "steps = 4096\nenv.id = 'CartPole-v1'";

#[test]
fn a_mistake_is_named_and_the_corrected_command_then_runs() {
    let sandbox = Sandbox::new(SHORT);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (flags, message) in [
        ("--set ppo.gama=0.9", "the nearest is `ppo.gamma`"),
        ("--set ppo.gamma=2", "2 is not between 0 and 1"),
        ("--set env.id=CartPol-v1", "Did you mean: `CartPole`"),
        ("--set env.id=nowhere:Thing-v0", "there is no module 'nowhere'"),
        ("--set env.kwargs.colour=3", "unexpected keyword argument 'colour'"),
        ("--set network.encoder=nowhere.pt", "`network.encoder`: cannot read"),
        ("--set network.start_from=nowhere", "`network.start_from`"),
        ("--set device=cuda:99", "`cuda:99`"),
        ("--set env.path=nowhere", "there is no folder"),
        ("--set env.id=troupe:Pole", "the built-in envs are"),
        ("--python .", "is a folder"),
        ("--python no/such/python", "cannot run no/such/python"),
        (&format!("--listen {}", taken.local_addr().unwrap()), "Address already in use"),
    ] {
        sandbox.train(flags).fails_with(message);
        assert!(sandbox.processes().is_empty(), "{flags}");
    }
    assert_eq!(sandbox.train("").succeeds()["step"], 4096);
}

#[test]
fn a_wrong_path_or_name_is_named() {
    let sandbox = Sandbox::new(SHORT);
    sandbox.start("troupe train tsak.toml --run-dir run").fails_with("no config file tsak.toml");
    sandbox.start("troupe train task.toml --run-dir tasks.py").fails_with("tasks.py");
    sandbox.start("troupe-actor --learner nowhere").fails_with("not of the form HOST:PORT");
    for (env, message) in [
        ("factory = 'task:Steady'", "there is no module 'task'"),
        ("factory = 'tasks.py:Steady'", "leave out the .py"),
        ("factory = 'tasks:Stedy'", "has no function or class 'Stedy'"),
        ("factory = 'tasks:Levels'\nscenes = ['FourRoms']", "the nearest is \"FourRooms\""),
        ("factory = 'tasks:crowd'", "makes 100 envs at a time, but this actor is to run 64"),
        ("factory = 'tasks:crowd'\n[fleet]\nenvs = 100", "set `ppo.batch` to 100"),
    ] {
        Sandbox::new(&format!("[env]\n{env}")).train("").fails_with(message);
    }
}

#[test]
fn an_envs_exception_comes_with_its_traceback() {
    let sandbox = Sandbox::new("env.factory = 'tasks:Raising'");
    let mut train = sandbox.train("--set limits.failures=3");
    train.fails_with("ValueError: the simulator broke");
    assert!(train.log().contains("tasks.py\", line"));
}

#[test]
fn a_locked_run_is_refused_and_trains_on() {
    let sandbox = Sandbox::new("steps = 1e12\nenv.id = 'CartPole-v1'");
    let _first = sandbox.train("");
    sandbox.wait_for_progress();
    let holder = sandbox.learner_address();
    sandbox.train("").fails_with(&format!("locked by a running learner (pid {})", holder.pid));
    assert_eq!(sandbox.learner_address(), holder);
    sandbox.wait_for_progress();
}

#[test]
fn another_env_or_network_cannot_overwrite_a_run() {
    let sandbox = Sandbox::new(SHORT);
    sandbox.train("").succeeds();
    let files = || {
        ["config.toml", "metrics.jsonl", "checkpoints/step-000000004096.safetensors"]
            .map(|name| fs::read(sandbox.path("run").join(name)).unwrap())
    };
    let before = files();
    sandbox
        .train("--set steps=9999 --set network.hidden=32")
        .fails_with("`network.hidden` from 64");
    sandbox.train("--set env.id=Acrobot-v1").fails_with("`env.id` from \"CartPole-v1\"");
    assert!(files() == before);
}
