//! Each stage in turn is made far slower than the rest, and `troupe status` must name it.

use serde_json::Value;

use crate::proxy::Proxy;
use crate::sandbox::{Sandbox, wait_for};

const NATIVE: &str = "steps = 1e12\nenv.id = 'troupe:CartPole'\n";

fn wait_for_bottleneck(sandbox: &Sandbox, kind: &str, advice: &str) -> Value {
    let mut streak = 0;
    let status = wait_for(kind, || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let status = sandbox.start("troupe status run --json").succeeds();
        streak = if status["bottleneck"]["kind"] == kind { streak + 1 } else { 0 };
        (streak == 8).then_some(status)
    });
    assert!(status["bottleneck"]["advice"].as_str().unwrap().contains(advice), "{status}");
    status
}

#[test]
fn a_slow_env_and_then_a_slow_learner_are_each_named() {
    let sandbox = Sandbox::new(
        "steps = 1e12\nenv.factory = 'tasks:Sluggish'\nfleet.envs = 8\nppo = { batch = 8, epochs = 20 }",
    );
    std::fs::write(sandbox.path("slow"), "").unwrap();
    let (learner, _actor) = (sandbox.learner(""), sandbox.actor(""));
    wait_for_bottleneck(&sandbox, "environments", "add actors");
    learner.wait_for_log("steps/s, bottleneck: environments");
    learner.wait_for_log("make the env faster");
    std::fs::remove_file(sandbox.path("slow")).unwrap();
    wait_for_bottleneck(&sandbox, "learner", "`ppo.epochs`");
    learner.wait_for_log("steps/s, bottleneck: learner");

    let _more = [(); 2].map(|()| sandbox.actor(""));
    wait_for("the notices", || {
        let notices = wait_for_bottleneck(&sandbox, "learner", "")["notices"].to_string();
        (notices.contains("of 3 actors are surplus") && notices.contains("only 16 of"))
            .then_some(())
    });
}

#[test]
fn a_distant_actor_makes_it_the_network() {
    let sandbox = Sandbox::new(NATIVE);
    let _learner = sandbox.learner("--set ppo.epochs=1");
    let _actor = sandbox.actor_at(Proxy::with_delay(&sandbox, 100..=100, 0).address, "");
    wait_for_bottleneck(&sandbox, "network", "`ppo.max_lag`");
}

#[test]
fn a_deep_network_run_one_env_at_a_time_makes_it_inference() {
    let sandbox = Sandbox::new(&format!(
        "{NATIVE}network = {{ mlp = [8, 8, 8, 8, 8, 8], memory = 'none' }}\nfleet.envs = 1\n\
         ppo = {{ batch = 32, epochs = 1, minibatches = 1 }}"
    ));
    let (_learner, _actor) = (sandbox.learner(""), sandbox.actor(""));
    wait_for_bottleneck(&sandbox, "inference", "`fleet.device`");
}

#[test]
fn more_slow_actors_than_credits_make_it_credits() {
    let sandbox =
        Sandbox::new("steps = 1e12\nenv.factory = 'tasks:Sluggish'\nfleet.envs = 4\nppo.batch = 4");
    std::fs::write(sandbox.path("slow"), "").unwrap();
    let _learner = sandbox.learner("--set ppo.max_lag=0");
    let _actors = [(); 3].map(|()| sandbox.actor(""));
    sandbox.wait_for_actors(3);
    wait_for_bottleneck(&sandbox, "credits", "set `ppo.max_lag` to 1");
}
