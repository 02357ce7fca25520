//! The gRPC server, on its own thread so that tensors never run on the async runtime.

mod hub;
mod service;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;
use tower::limit::GlobalConcurrencyLimitLayer;
use troupe_proto::v1::training_server::TrainingServer;
use troupe_proto::{CONNECTION_WINDOW_BYTES, MAX_ROLLOUT_BYTES, STREAM_WINDOW_BYTES};

pub use self::hub::{Hub, Work};
use self::service::Service;

/// Calls that have yet to send their response's headers. Each actor keeps one: its `PushRollouts`.
const MAX_OPEN_CALLS: usize = 8192;
/// Notices an actor that is frozen, or whose host has vanished.
const KEEPALIVE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);
/// How long actors get to hear that the run is over.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// Refuses any address but loopback: the service has no authentication.
pub fn bind(address: &str) -> Result<TcpListener> {
    use std::net::ToSocketAddrs;
    let resolved = address.to_socket_addrs();
    let candidates: Vec<_> = resolved
        .with_context(|| format!("`--listen {address}` is not a usable HOST:PORT"))?
        .collect();
    ensure!(
        candidates.iter().all(|candidate| candidate.ip().is_loopback()),
        "`--listen {address}` is not on loopback, and the learner cannot yet authenticate actors: \
         listen on 127.0.0.1, and reach it from other hosts through an SSH tunnel"
    );
    TcpListener::bind(&candidates[..])
        .with_context(|| format!("cannot listen on {address} (`--listen` sets the address)"))
}

pub struct Server {
    hub: Arc<Hub>,
    shutdown: oneshot::Sender<()>,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
    runtime: Runtime,
}

impl Server {
    pub fn start(listener: TcpListener, hub: Arc<Hub>) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _entered = runtime.enter();
        listener.set_nonblocking(true)?;
        // The builder's own `tcp_nodelay` does not apply to a listener that is handed in.
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?)
            .with_nodelay(Some(true));
        let (shutdown, stopped) = oneshot::channel();
        let serving = runtime.spawn(
            tonic::transport::Server::builder()
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .http2_keepalive_interval(Some(KEEPALIVE))
                .http2_keepalive_timeout(Some(2 * KEEPALIVE))
                .layer(GlobalConcurrencyLimitLayer::new(MAX_OPEN_CALLS))
                .add_service(
                    TrainingServer::new(Service(hub.clone()))
                        .max_decoding_message_size(MAX_ROLLOUT_BYTES),
                )
                .serve_with_incoming_shutdown(incoming, async {
                    stopped.await.unwrap_or_default()
                }),
        );
        let ticking = hub.clone();
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                ticking.with_fleet(|fleet| fleet.handle_tick(Instant::now()));
            }
        });
        Ok(Self { hub, shutdown, serving, runtime })
    }

    /// Waits only so long for actors to hang up, since a frozen one never would.
    pub fn stop(self, has_failed: bool) {
        self.hub.close(has_failed);
        let _ = self.shutdown.send(());
        let _ = self
            .runtime
            .block_on(async { tokio::time::timeout(FAREWELL_TIME, self.serving).await });
    }
}
