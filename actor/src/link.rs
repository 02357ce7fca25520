//! The actor's connection to its learner: three gRPC streams, served by a background thread, behind
//! a blocking interface.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::{ExponentialBuilder, Retryable};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status, Streaming};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::rollout::{Credit, Weights};
use troupe_common::scenes::Assignment;
use troupe_common::wire::WeightsAssembler;
use troupe_proto::v1::training_client::TrainingClient;
use troupe_proto::v1::{self as proto, join_request, join_response};
use troupe_proto::{CONNECTION_WINDOW_BYTES, MAX_CONTROL_BYTES, STREAM_WINDOW_BYTES};

use crate::interrupt::{Interrupt, POLL_INTERVAL};

/// An actor may be started before its learner.
const JOIN_TIME: Duration = Duration::from_secs(30);
/// Notices a learner whose host has vanished without closing the connection.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// How long the learner gets to take in an actor's last words.
const FAREWELL_TIME: Duration = Duration::from_secs(5);
/// A group holds at most two credits, and has at least one env.
const MAX_ORDERS: usize = 4 * MAX_ENVS_PER_ACTOR;
/// Past this the collector waits for the network.
const MAX_UNSENT_ROLLOUTS: usize = 4;

pub enum Order {
    Assign(Assignment),
    Collect(Credit),
    /// Only wakes the collector: [`Link::weights`] has them.
    NewWeights,
}

pub struct Link {
    lease: u64,
    control: mpsc::Sender<proto::JoinRequest>,
    rollouts: mpsc::Sender<proto::PushRolloutsRequest>,
    orders: Receiver<Order>,
    weights: watch::Receiver<Option<Weights>>,
    /// Ends well only on the learner's Stop. Either way it then sets the interrupt.
    streams: JoinHandle<Result<()>>,
    runtime: Runtime,
}

impl Link {
    /// Gives the run's config too.
    pub fn join(
        address: &str,
        hello: proto::Hello,
        interrupt: &Interrupt,
    ) -> Result<(Self, Config)> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (control, requests) = mpsc::channel(4);
        control
            .try_send(proto::JoinRequest { message: Some(join_request::Message::Hello(hello)) })?;
        let (client, responses, welcome) = runtime.block_on(async {
            tokio::select! {
                joined = handshake(address, requests) => joined,
                () = until(interrupt) => bail!("interrupted"),
            }
        })?;
        let config =
            Config::parse(&welcome.config, &[]).context("cannot read the learner's config")?;

        let (rollouts, unsent) = mpsc::channel(MAX_UNSENT_ROLLOUTS);
        let (order_sender, orders) = sync_channel(MAX_ORDERS);
        let (weights_sender, weights) = watch::channel(None);
        let (lease, interrupt) = (welcome.lease, interrupt.clone());
        let mut pusher = client.clone();
        let streams = runtime.spawn(async move {
            let data_failure = async {
                let ended = tokio::select! {
                    pushed = pusher.push_rollouts(ReceiverStream::new(unsent)) => {
                        pushed.map(drop).map_err(explain)
                    }
                    read = read_weights(client, lease, weights_sender, &order_sender) => read,
                };
                // The control stream usually ends too, with the better account.
                tokio::time::sleep(FAREWELL_TIME / 2).await;
                ended.and(Err(anyhow!("the learner ended a stream")))
            };
            let result = tokio::select! {
                result = read_orders(responses, &order_sender) => result,
                result = data_failure => result,
            };
            interrupt.set();
            result
        });
        Ok((Self { lease, control, rollouts, orders, weights, streams, runtime }, config))
    }

    /// Sending never fails: if the learner has gone, the interrupt is set or about to be.
    pub fn tell(&self, message: join_request::Message) {
        let _ = self.control.blocking_send(proto::JoinRequest { message: Some(message) });
    }

    pub fn push(&self, credit: u64, rollout: proto::Rollout, interrupt: &Interrupt) {
        let request =
            proto::PushRolloutsRequest { lease: self.lease, credit, rollout: Some(rollout) };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = self.rollouts.send(request) => {}
                () = until(interrupt) => {}
            }
        });
    }

    pub fn next_order(&self, wait: bool) -> Option<Order> {
        if wait {
            self.orders.recv_timeout(POLL_INTERVAL).ok()
        } else {
            self.orders.try_recv().ok()
        }
    }

    /// The newest.
    pub fn weights(&self) -> Option<Weights> {
        self.weights.borrow().clone()
    }

    /// Sends `failure` if there is one, hangs up, and tells how the learner ended the link.
    pub fn close(self, failure: Option<String>) -> Result<()> {
        if let Some(message) = failure {
            self.tell(join_request::Message::Failure(proto::Failure { message }));
        }
        let Self { control, streams, runtime, .. } = self;
        drop(control);
        let ended = runtime.block_on(async { tokio::time::timeout(FAREWELL_TIME, streams).await });
        ended.context("the learner does not answer")??
    }
}

type Joined = (TrainingClient<Channel>, Streaming<proto::JoinResponse>, proto::Welcome);

async fn handshake(address: &str, requests: mpsc::Receiver<proto::JoinRequest>) -> Result<Joined> {
    let port = address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
    let endpoint = (port.filter(|_| !address.contains('/')))
        .and_then(|_| Endpoint::from_shared(format!("http://{address}")).ok())
        .with_context(|| format!("the learner's address {address:?} is not of the form HOST:PORT"))?
        .connect_timeout(JOIN_TIME)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(1))
        .with_total_delay(Some(JOIN_TIME))
        .without_max_times();
    let waiting = std::sync::Once::new();
    let channel = (|| endpoint.connect())
        .retry(backoff)
        .notify(|_, _| waiting.call_once(|| tracing::info!("waiting for a learner at {address}")))
        .await
        .map_err(|error| anyhow!("no learner at {address}: {}", anyhow!(error).root_cause()))?;

    let mut client = TrainingClient::new(channel).max_decoding_message_size(MAX_CONTROL_BYTES);
    // A time limit on the endpoint would apply to `PushRollouts` too, which lasts the whole run.
    let joining = tokio::time::timeout(JOIN_TIME, client.join(ReceiverStream::new(requests)));
    let joining = joining.await.with_context(|| format!("{address} does not answer"))?;
    let mut responses =
        joining.map_err(explain).with_context(|| format!("cannot join {address}"))?.into_inner();
    match responses.message().await.map_err(explain)?.and_then(|response| response.message) {
        Some(join_response::Message::Welcome(welcome)) => Ok((client, responses, welcome)),
        _ => bail!("the learner at {address} is shutting down"),
    }
}

async fn read_orders(
    mut responses: Streaming<proto::JoinResponse>,
    orders: &SyncSender<Order>,
) -> Result<()> {
    while let Some(response) = responses.message().await.map_err(explain)? {
        let order = match response.message {
            Some(join_response::Message::Assignment(assignment)) => {
                Order::Assign(assignment.into())
            }
            Some(join_response::Message::Credit(credit)) => Order::Collect(credit.try_into()?),
            Some(join_response::Message::Stop(_)) => return Ok(()),
            Some(join_response::Message::Welcome(_)) | None => {
                bail!("the learner broke the protocol")
            }
        };
        if let Err(std::sync::mpsc::TrySendError::Full(_)) = orders.try_send(order) {
            bail!("the learner sends orders faster than the protocol allows");
        }
    }
    bail!("the learner hung up")
}

async fn read_weights(
    mut client: TrainingClient<Channel>,
    lease: u64,
    newest: watch::Sender<Option<Weights>>,
    orders: &SyncSender<Order>,
) -> Result<()> {
    let response = client.watch_weights(proto::WatchWeightsRequest { lease }).await;
    let mut chunks = response.map_err(explain)?.into_inner();
    let mut assembler = WeightsAssembler::default();
    while let Some(chunk) = chunks.message().await.map_err(explain)? {
        if let Some(weights) = assembler.push(chunk)? {
            newest.send_replace(Some(weights));
            let _ = orders.try_send(Order::NewWeights);
        }
    }
    Ok(())
}

fn explain(status: Status) -> anyhow::Error {
    match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition => {
            anyhow!("the learner refused this actor: {}", status.message())
        }
        _ => anyhow!("lost the learner: {}", status.message()),
    }
}

async fn until(interrupt: &Interrupt) {
    while !interrupt.is_set() {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
