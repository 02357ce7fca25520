//! What one learner can take in and push out: `make load ARGS=capacity`.
//!
//! The runs never leave their warm-up, so the learner does everything to a batch but train on it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};
use troupe_common::space::{DType, Leaf};
use troupe_proto::v1::training_client::TrainingClient;
use troupe_proto::v1::training_server::{Training, TrainingServer};
use troupe_proto::v1::{self as proto, PushRolloutsRequest, WatchWeightsRequest};
use troupe_proto::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use troupe_query::ResponseStream;

use crate::sandbox::Sandbox;
use crate::synthetic::{CONFIG, Synthetic, connect};

const WARMING_UP: &str = "ppo.random_collect_size = 100_000_000_000\nlimits.lease_seconds = 600\n";
const ACTORS: usize = 8;
const ENVS: usize = 16;
const STEPS: usize = 32;

/// Rollouts that are counted in a second, once they flow.
async fn rate(count: &AtomicUsize) -> f64 {
    tokio::time::sleep(Duration::from_secs(1)).await;
    let (before, started) = (count.load(Ordering::Relaxed), Instant::now());
    tokio::time::sleep(Duration::from_secs(4)).await;
    (count.load(Ordering::Relaxed) - before) as f64 / started.elapsed().as_secs_f64()
}

/// Also gives one of the rollouts.
async fn into_a_learner(observation: &Leaf) -> (f64, PushRolloutsRequest) {
    let network = "network = { hidden = 128, cnn_features = 16 }";
    let sandbox =
        Sandbox::new(&format!("{CONFIG}{WARMING_UP}ppo.batch = {}\n{network}", ACTORS * ENVS));
    let (_learner, address) = (sandbox.learner(""), sandbox.learner_address().address);
    let (count, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
    let (samples, mut sample) = mpsc::channel(1);
    for _ in 0..ACTORS {
        let mut actor = Synthetic::seeing(observation.clone(), address, ENVS).await.unwrap();
        let (mut client, (rollouts, unsent)) = (actor.client.clone(), mpsc::channel(4));
        let (count, samples) = (count.clone(), samples.clone());
        tasks.spawn(async move { _ = client.push_rollouts(ReceiverStream::new(unsent)).await });
        tasks.spawn(async move {
            while let Ok(request) = actor.next_rollout().await {
                let _ = samples.try_reserve().map(|room| room.send(request.clone()));
                let _ = rollouts.send(request).await;
                count.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    let sample = sample.recv().await.unwrap();
    (rate(&count).await, sample)
}

async fn into_a_bare_stream(request: &PushRolloutsRequest) -> f64 {
    let incoming = TcpIncoming::bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let (address, count) = (incoming.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .serve_with_incoming(
            TrainingServer::new(Drain(count.clone())),
            incoming.with_nodelay(Some(true)),
        );
    let mut tasks = JoinSet::new();
    tasks.spawn(async { server.await.unwrap() });
    for _ in 0..ACTORS {
        let mut client = TrainingClient::new(connect(address).await.unwrap());
        let ((rollouts, unsent), request) = (mpsc::channel(4), request.clone());
        tasks.spawn(async move { _ = client.push_rollouts(ReceiverStream::new(unsent)).await });
        tasks.spawn(async move { while rollouts.send(request.clone()).await.is_ok() {} });
    }
    rate(&count).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make load"]
async fn a_learner_takes_in_rollouts() {
    let boxed = |dtype, shape| Leaf::Box { dtype, shape, low: Some(0.0), high: Some(255.0) };
    for (name, observation) in [
        ("2 floats", boxed(DType::Float32, vec![2])),
        ("64×64 bytes", boxed(DType::Uint8, vec![1, 64, 64])),
    ] {
        let (taken, request) = into_a_learner(&observation).await;
        let bare = into_a_bare_stream(&request).await;
        let megabytes = request.encoded_len() as f64 / 1e6;
        println!(
            "{name}: {:.0} steps/s and {:.0} MB/s; a bare stream {:.0} MB/s; ratio {:.2}",
            taken * (ENVS * STEPS) as f64,
            taken * megabytes,
            bare * megabytes,
            taken / bare
        );
        assert!(taken > 0.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "make load"]
async fn a_learner_pushes_weights_to_a_growing_fleet() {
    for actors in [1, 16, 64, 256] {
        let sandbox = Sandbox::new(&format!(
            "{CONFIG}{WARMING_UP}ppo.max_lag = 0\nnetwork = {{ hidden = 512, mlp = [768], memory = 'lstm' }}"
        ));
        let (learner, address) = (sandbox.learner(""), sandbox.learner_address().address);
        let mut driver = Synthetic::join(address, 64).await.unwrap();
        let mut request = driver.next_rollout().await.unwrap();
        let (arrivals, mut arrived) = mpsc::channel(actors);
        let mut tasks = JoinSet::new();
        for _ in 0..actors {
            tasks.spawn(watch(Synthetic::join(address, 1).await.unwrap(), arrivals.clone()));
        }
        let (mut times, mut bytes, mut started) = (Vec::new(), 0, Instant::now());
        for _ in 0..6 {
            for _ in 0..actors {
                bytes = arrived.recv().await.unwrap();
            }
            times.push(started.elapsed().as_secs_f64());
            started = Instant::now();
            driver.push(request).await.unwrap();
            request = driver.next_rollout().await.unwrap();
        }
        // The first came on joining, and was no push.
        times.remove(0);
        times.sort_by(f64::total_cmp);
        let (seconds, megabytes) = (times[times.len() / 2], bytes as f64 / 1e6);
        println!(
            "{megabytes:.1} MB to {actors} actor(s): {:.0} ms, {:.0} MB/s; peak memory {} MB",
            seconds * 1e3,
            megabytes * actors as f64 / seconds,
            learner.memory_bytes("VmHWM") / 1_000_000
        );
    }
}

/// Tells of each version once it is whole, by its size.
async fn watch(mut actor: Synthetic, arrivals: mpsc::Sender<u64>) {
    let request = WatchWeightsRequest { lease: actor.lease };
    let (mut chunks, mut bytes) =
        (actor.client.watch_weights(request).await.unwrap().into_inner(), 0);
    while let Ok(Some(chunk)) = chunks.message().await {
        bytes += chunk.data.len() as u64;
        if bytes == chunk.total_bytes {
            let _ = arrivals.send(std::mem::take(&mut bytes)).await;
        }
    }
    drop(actor);
}

/// Counts the rollouts that tonic has decoded.
struct Drain(Arc<AtomicUsize>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Training for Drain {
    type JoinStream = ResponseStream<proto::JoinResponse>;
    type WatchWeightsStream = ResponseStream<proto::WatchWeightsResponse>;
    type GetEvaluationWeightsStream = Self::WatchWeightsStream;

    async fn push_rollouts(
        &self,
        request: Request<Streaming<PushRolloutsRequest>>,
    ) -> Answer<proto::PushRolloutsResponse> {
        let mut requests = request.into_inner();
        while requests.message().await?.is_some() {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Response::new(Default::default()))
    }

    async fn join(&self, _: Request<Streaming<proto::JoinRequest>>) -> Answer<Self::JoinStream> {
        Err(Status::unimplemented(""))
    }

    async fn watch_weights(
        &self,
        _: Request<WatchWeightsRequest>,
    ) -> Answer<Self::WatchWeightsStream> {
        Err(Status::unimplemented(""))
    }

    async fn get_evaluation_weights(
        &self,
        _: Request<WatchWeightsRequest>,
    ) -> Answer<Self::WatchWeightsStream> {
        Err(Status::unimplemented(""))
    }
}
