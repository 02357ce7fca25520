//! What questions cost, on the `cartpole-memory` policy. These measure, and so are for `make load`.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use troupe_policy::{host, runtime};
use troupe_proto::v1::query_client::QueryClient;
use troupe_proto::v1::{ActRequest, GetWeightsRequest, WatchMetricsRequest};
use troupe_store::{Checkpoint, RunDir};

use crate::act::{request, snapshot};
use crate::sandbox::{Process, Sandbox, number};
use crate::synthetic::{connect, is_serving};

const CONFIG: &str = include_str!("../../../examples/cartpole-memory.toml");
const OBSERVATION_BYTES: usize = 8;

fn served() -> (Checkpoint, Process, SocketAddr, Sandbox) {
    let sandbox = Sandbox::new(CONFIG);
    sandbox.train("--set steps=20000").succeeds();
    let (server, address) = sandbox.serve();
    (RunDir::peek(&sandbox.path("run")).unwrap(), server, address, sandbox)
}

/// With a state, as all but an episode's first have.
async fn typical_request(
    saved: &Checkpoint,
    client: &mut QueryClient<Channel>,
    rows: usize,
) -> ActRequest {
    let leaves = [vec![0; rows * OBSERVATION_BYTES].into()];
    let first = request(saved.spaces.observation(), &leaves, rows, None);
    let state = client.act(first.clone()).await.unwrap().into_inner().state;
    ActRequest { state, ..first }
}

async fn median_micros(mut call: impl AsyncFnMut()) -> f64 {
    let mut times = Vec::new();
    for _ in 0..1000 {
        let started = Instant::now();
        call().await;
        times.push(started.elapsed().as_secs_f64() * 1e6);
    }
    median(times)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::test]
#[ignore = "make load"]
async fn act_costs_little_more_than_a_health_check_and_its_inference() {
    runtime::configure(1);
    let (saved, _server, address, _sandbox) = served();
    let (channel, snapshot) = (connect(address).await.unwrap(), snapshot(&saved));
    let mut client = QueryClient::new(channel.clone());
    for rows in [1, 64, 1024] {
        let request = typical_request(&saved, &mut client, rows).await;
        let (leaves, state, mask) =
            ([vec![0; rows * OBSERVATION_BYTES]], snapshot.zero_state(rows), vec![true; rows]);
        let mut rounds = [(); 3].map(|()| Vec::new());
        for _ in 0..9 {
            rounds[0]
                .push(median_micros(async || assert!(is_serving(channel.clone()).await)).await);
            let infer = async || {
                drop(host::to_vec::<f32>(&snapshot.step(&leaves, &state, &mask).distribution))
            };
            rounds[1].push(median_micros(infer).await);
            rounds[2].push(
                median_micros(async || drop(client.act(request.clone()).await.unwrap())).await,
            );
        }
        let [health, inference, act] = rounds.map(median);
        let ratio = act / (health + inference);
        println!(
            "{rows} row(s): Act {act:.0} µs; health check {health:.0} µs; inference {inference:.0} µs; ratio {ratio:.2}"
        );
        assert!(ratio <= 2.0);
    }
}

#[tokio::test]
#[ignore = "make load"]
async fn memory_stays_level_over_100_000_calls_of_act() {
    let (saved, server, address, _sandbox) = served();
    let mut client = QueryClient::new(connect(address).await.unwrap());
    let request = typical_request(&saved, &mut client, 1).await;
    let mut memory_after = async |calls: usize| {
        for _ in 0..calls {
            client.act(request.clone()).await.unwrap();
        }
        server.memory_bytes("VmRSS") as f64 / 1e6
    };
    let (before, after) = (memory_after(2000).await, memory_after(100_000).await);
    println!("100,000 calls of Act: memory {before:.1} to {after:.1} MB");
    assert!(after < before + 1.0);
}

#[test]
#[ignore = "make load"]
fn clients_that_stop_reading_cost_training_nothing() {
    let sandbox = Sandbox::new(CONFIG);
    let _train = sandbox.train("--set steps=1e12 --set output.metrics_seconds=0");
    sandbox.wait_for_progress();
    let (network, address) = (Runtime::new().unwrap(), sandbox.learner_address().address);
    // With a small window, the learner finds at once that they take no more.
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .unwrap()
        .initial_stream_window_size(1024);
    let speed_with = |clients: usize| {
        let stall = |_| {
            network.block_on(async {
                let mut client = QueryClient::new(endpoint.connect().await.unwrap());
                let metrics = client.watch_metrics(WatchMetricsRequest {}).await.unwrap();
                (metrics, client.get_weights(GetWeightsRequest {}).await.unwrap(), client)
            })
        };
        let _unread: Vec<_> = (0..clients).map(stall).collect();
        sleep(Duration::from_millis(200));
        let before = sandbox.metrics().pop().unwrap();
        sleep(Duration::from_millis(600));
        let after = sandbox.metrics().pop().unwrap();
        let change = |key| number(&after, key) - number(&before, key);
        change("step") / change("seconds")
    };
    let kept = median((0..41).map(|_| speed_with(16) / speed_with(0)).collect());
    println!("16 clients that read nothing: {:.1}% of the throughput", 100.0 * kept);
    assert!(kept > 0.95);
}
