//! Long runs that measure, and so need a quiet machine: `make load`. Each prints its figures.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use troupe_proto::v1::WatchWeightsRequest;

use crate::proxy::Proxy;
use crate::sandbox::{Process, ROOMS, Sandbox, memory_bytes, number, wait_for};
use crate::synthetic::{CONFIG, Synthetic, connect, is_serving};

const MEASURING_TIME: Duration = Duration::from_secs(30);
const MB: f64 = 1e6;

/// Checks health every 10 ms from now until training has run, with `actors`, for the measuring time.
fn assert_healthy_under(load: &str, sandbox: &Sandbox, learner: &Process, actors: usize) {
    let runtime = Runtime::new().unwrap();
    let channel = runtime.block_on(connect(sandbox.learner_address().address)).unwrap();
    let slowest_micros = Arc::new(AtomicU64::new(0));
    let slowest = slowest_micros.clone();
    let checking = runtime.spawn(async move {
        loop {
            let asked = Instant::now();
            assert!(is_serving(channel.clone()).await);
            slowest.fetch_max(asked.elapsed().as_micros() as u64, Ordering::SeqCst);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
    sandbox.wait_for_actors(actors);
    sleep(MEASURING_TIME);
    sandbox.wait_for_actors(actors);

    let last = sandbox.metrics().pop().unwrap();
    let millis = slowest_micros.load(Ordering::SeqCst) as f64 / 1e3;
    println!(
        "{load}: slowest health check {millis:.0} ms; {} updates, {} sequences dropped; peak memory {:.0} MB",
        last["update"],
        last["dropped_sequences"],
        learner.memory_bytes("VmHWM") as f64 / MB
    );
    assert!(!checking.is_finished() && millis < 100.0 && !learner.log().contains("silent"));
}

/// Takes every version of the weights, and answers every credit.
async fn feed(address: SocketAddr, envs: usize) {
    let mut actor = Synthetic::join(address, envs).await.unwrap();
    let (mut client, lease) = (actor.client.clone(), actor.lease);
    let mut weights =
        client.watch_weights(WatchWeightsRequest { lease }).await.unwrap().into_inner();
    tokio::spawn(async move { while let Ok(Some(_)) = weights.message().await {} });
    let (rollouts, unsent) = mpsc::channel(4);
    tokio::spawn(async move { client.push_rollouts(ReceiverStream::new(unsent)).await });
    while let Ok(request) = actor.next_rollout().await {
        let _ = rollouts.send(request).await;
    }
}

#[test]
#[ignore = "make load"]
fn a_learner_serves_256_actors() {
    let sandbox = Sandbox::new(&format!("{CONFIG}ppo.batch = 1024"));
    let learner = sandbox.learner("");
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for _ in 0..256 {
        runtime.spawn(feed(sandbox.learner_address().address, 4));
    }
    assert_healthy_under("256 synthetic actors", &sandbox, &learner, 256);
}

#[test]
#[ignore = "make load"]
fn a_learner_pushes_200_mb_of_weights() {
    let sandbox = Sandbox::new(&format!(
        "steps = 1e12\nenv.id = 'troupe:CartPole'\nnetwork.mlp = {:?}\nfleet.envs = 2\n\
         output.checkpoint_seconds = 20\n\
         ppo = {{ batch = 4, rollout = 2, minibatches = 1, epochs = 1, learning_rate = 1e-5 }}",
        [2048; 13]
    ));
    let (learner, _actors) = (sandbox.learner(""), [(); 2].map(|()| sandbox.actor("")));
    assert_healthy_under("2 actors, 200 MB of weights", &sandbox, &learner, 2);
}

#[test]
#[ignore = "make load"]
fn a_learner_takes_64_mb_rollouts() {
    let sandbox = Sandbox::new(
        "steps = 1e12\nenv.factory = 'tasks:Wide'\nfleet.envs = 16\nppo = { batch = 32, epochs = 1 }",
    );
    let (learner, _actors) = (sandbox.learner(""), [(); 2].map(|()| sandbox.actor("")));
    assert_healthy_under("2 actors, 64 MiB rollouts", &sandbox, &learner, 2);
}

#[test]
#[ignore = "make load"]
fn two_hundred_killed_actors_leave_nothing_in_the_learner() {
    let sandbox = Sandbox::new("steps = 1e12\nenv.id = 'troupe:CartPole'");
    let (learner, _steady) = (sandbox.learner(""), sandbox.actor(""));
    let mut killed = 0;
    let mut after_kills = |count| {
        for _ in 0..count {
            let actor = sandbox.actor("");
            actor.wait_for_log("running 64 envs");
            sleep(Duration::from_millis(killed % 10 * 10));
            actor.signal(Signal::KILL);
            killed += 1;
        }
        wait_for("the learner", || {
            (learner.log().matches("lost actor").count() as u64 == killed).then_some(())
        });
        sleep(Duration::from_secs(2));
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", learner.id())).unwrap().count();
        (descriptors, learner.memory_bytes("VmRSS") as f64 / MB)
    };
    // The baseline includes the buffers that having two actors at all brings.
    let (before, after) = (after_kills(5), after_kills(200));
    println!(
        "200 kills: descriptors {} to {}; memory {:.1} to {:.1} MB",
        before.0, after.0, before.1, after.1
    );
    assert!(after.0 == before.0 && after.1 < before.1 * 1.05);
}

#[test]
#[ignore = "make load"]
fn fifty_milliseconds_of_delay_cost_little_when_updates_are_long() {
    let seconds_per_update = |delay: u64| {
        let sandbox = Sandbox::new("steps = 1e12\nenv.id = 'CartPole-v1'\nppo.epochs = 50");
        let _learner = sandbox.learner("");
        let _actor = sandbox.actor_at(Proxy::with_delay(&sandbox, delay..=delay, 0).address, "");
        sandbox.wait_for_progress();
        sleep(MEASURING_TIME / 2);
        let metrics = sandbox.metrics();
        let change = |key| number(metrics.last().unwrap(), key) - number(&metrics[2], key);
        change("seconds") / change("update")
    };
    let [near, far, near_again, far_again] = [0, 50, 0, 50].map(seconds_per_update);
    let kept = (near + near_again) / (far + far_again);
    println!(
        "50 ms each way: {:.1}% of the throughput, with updates of {:.0} ms",
        kept * 100.0,
        near * 1e3
    );
    assert!(near >= 0.2 && kept > 0.9);
}

#[test]
#[ignore = "make load"]
fn memory_stays_level_for_twenty_minutes() {
    let sandbox = Sandbox::new(ROOMS);
    let _train = sandbox.train(
        "--set fleet.actors=2 --set limits.lease_seconds=20 --set output.checkpoint_seconds=5",
    );
    let memory_after = |minutes: u64| {
        sleep(Duration::from_secs(60 * minutes));
        sandbox.wait_for_progress();
        sandbox.processes().iter().map(|process| memory_bytes(process, "RssAnon")).sum::<u64>()
            as f64
            / MB
    };
    let (before, after) = (memory_after(1), memory_after(20));
    let steps = &sandbox.metrics().pop().unwrap()["step"];
    println!(
        "20 minutes, {steps} steps: all processes' private memory {before:.1} to {after:.1} MB"
    );
    assert!(after < before * 1.05);
}
