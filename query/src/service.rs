//! The `Query` service.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};
use troupe_proto::v1::query_server::Query;
use troupe_proto::v1::{self as proto};

use crate::act::{Job, Queue, Shortcut};
use crate::admission::Budget;
use crate::reports::{encode_metrics, weights_chunks};
use crate::{Board, Model};

const MAX_WATCHERS: usize = 1024;
/// Of lists, and again of weights. Each holds a copy of its own, so more wait their turn.
const MAX_DOWNLOADS: usize = 16;

pub type Reply<T> = Result<Response<T>, Status>;
pub type ResponseStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub struct Service {
    board: Arc<Board>,
    queue: Queue,
    watchers: Arc<Semaphore>,
    lists: Arc<Semaphore>,
    weights: Arc<Semaphore>,
}

impl Service {
    /// Whoever owns the network is to answer the jobs. They end when the service is dropped.
    pub fn new(board: Arc<Board>, shortcut: Shortcut) -> (Self, Receiver<Job>) {
        let (queue, jobs) = Queue::new(shortcut);
        let [watchers, lists, weights] = [MAX_WATCHERS, MAX_DOWNLOADS, MAX_DOWNLOADS]
            .map(|places| Arc::new(Semaphore::new(places)));
        (Self { board, queue, watchers, lists, weights }, jobs)
    }

    /// For [`crate::admission::admit`].
    pub fn budget(&self) -> Budget {
        self.queue.budget.clone()
    }

    fn model(&self) -> Result<Arc<Model>, Status> {
        let absent =
            || Status::unavailable("there is no network until an actor has built its envs");
        self.board.model().ok_or_else(absent)
    }
}

#[tonic::async_trait]
impl Query for Service {
    type ListActorsStream = ResponseStream<proto::ActorStatus>;
    type ListScenesStream = ResponseStream<proto::SceneStatus>;
    type WatchMetricsStream = ResponseStream<proto::Metrics>;
    type GetWeightsStream = ResponseStream<proto::WeightsChunk>;

    async fn get_status(
        &self,
        _: Request<proto::GetStatusRequest>,
    ) -> Reply<proto::GetStatusResponse> {
        Ok(Response::new(self.board.status()))
    }

    async fn get_config(
        &self,
        _: Request<proto::GetConfigRequest>,
    ) -> Reply<proto::GetConfigResponse> {
        let config = &self.board.config;
        let json = serde_json::json!(config).to_string();
        Ok(Response::new(proto::GetConfigResponse { toml: config.to_toml(), json }))
    }

    async fn get_spaces(
        &self,
        _: Request<proto::GetSpacesRequest>,
    ) -> Reply<proto::GetSpacesResponse> {
        Ok(Response::new(self.board.spaces(&*self.model()?)))
    }

    async fn list_actors(
        &self,
        _: Request<proto::ListActorsRequest>,
    ) -> Reply<Self::ListActorsStream> {
        stream(wait_for(&self.lists).await, tokio_stream::iter(self.board.actors()))
    }

    async fn list_scenes(
        &self,
        _: Request<proto::ListScenesRequest>,
    ) -> Reply<Self::ListScenesStream> {
        stream(wait_for(&self.lists).await, tokio_stream::iter(self.board.clone().scenes()))
    }

    async fn watch_metrics(
        &self,
        _: Request<proto::WatchMetricsRequest>,
    ) -> Reply<Self::WatchMetricsStream> {
        let place = (self.watchers.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted("too many clients are watching"))?;
        let (last, later) = self.board.subscribe();
        // The only error is that of having missed some.
        let lines =
            tokio_stream::iter(last).chain(BroadcastStream::new(later).filter_map(Result::ok));
        stream(place, lines.map(|line| encode_metrics(&line)))
    }

    async fn get_weights(
        &self,
        _: Request<proto::GetWeightsRequest>,
    ) -> Reply<Self::GetWeightsStream> {
        stream(wait_for(&self.weights).await, tokio_stream::iter(weights_chunks(&*self.model()?)))
    }

    async fn act(&self, request: Request<proto::ActRequest>) -> Reply<proto::ActResponse> {
        let spaces = self.model()?.spaces.clone();
        self.queue.ask(request.into_inner(), &spaces, &self.board.config).await
    }
}

/// Nothing runs unless the client reads, so one that stops costs only what its `place` stands for.
fn stream<T: 'static>(
    place: OwnedSemaphorePermit,
    items: impl Stream<Item = T> + Send + 'static,
) -> Reply<ResponseStream<T>> {
    Ok(Response::new(Box::pin(items.map(move |item| {
        let _ = &place;
        Ok(item)
    }))))
}

async fn wait_for(places: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    places.clone().acquire_owned().await.expect("it is never closed")
}
