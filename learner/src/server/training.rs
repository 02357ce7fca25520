//! The `Training` service: wire messages in, checked events out.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::{ReceiverStream, WatchStream};
use tonic::{Request, Response, Status, Streaming};
use troupe_common::wire::{WireError, decode_score, duration, label, printable, weights_chunks};
use troupe_proto::v1::join_request::Message;
use troupe_proto::v1::training_server::Training;
use troupe_proto::v1::{self as proto};
use troupe_query::ResponseStream;

use super::hub::{Departure, Hub, status_of};
use crate::fleet::{Fault, Hello, Lease, Refusal};

pub struct Service(pub Arc<Hub>);

#[tonic::async_trait]
impl Training for Service {
    type JoinStream = ResponseStream<proto::JoinResponse>;
    type WatchWeightsStream = ResponseStream<proto::WatchWeightsResponse>;
    type GetEvaluationWeightsStream = Self::WatchWeightsStream;

    async fn join(
        &self,
        request: Request<Streaming<proto::JoinRequest>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let mut requests = request.into_inner();
        let Some(Message::Hello(hello)) =
            requests.message().await?.and_then(|request| request.message)
        else {
            return Err(status_of(&Refusal::Protocol("Hello must come first")));
        };
        let (lease, responses) =
            self.0.admit(read_hello(hello).map_err(|refusal| status_of(&refusal))?)?;
        let hub = self.0.clone();
        tokio::spawn(async move { hub.dismiss(lease, converse(&hub, lease, requests).await) });
        Ok(Response::new(Box::pin(ReceiverStream::new(responses))))
    }

    async fn watch_weights(
        &self,
        request: Request<proto::WatchWeightsRequest>,
    ) -> Result<Response<Self::WatchWeightsStream>, Status> {
        let mut versions = WatchStream::new(self.0.watch_weights(Lease(request.get_ref().lease))?);
        let (sender, chunks) = mpsc::channel(1);
        tokio::spawn(async move {
            // Waiting for room first means that the version picked is the newest at that moment.
            while sender.reserve().await.is_ok() {
                let weights = tokio::select! {
                    Some(weights) = versions.next() => weights,
                    () = sender.closed() => return,
                };
                for chunk in weights.into_iter().flat_map(weights_chunks) {
                    let _ = sender.send(Ok(chunk)).await;
                }
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(chunks))))
    }

    async fn get_evaluation_weights(
        &self,
        request: Request<proto::WatchWeightsRequest>,
    ) -> Result<Response<Self::GetEvaluationWeightsStream>, Status> {
        let weights =
            self.0.with_fleet(|fleet| fleet.evaluation_weights(Lease(request.get_ref().lease)));
        let chunks = weights_chunks(weights.map_err(|refusal| status_of(&refusal))?);
        Ok(Response::new(Box::pin(tokio_stream::iter(chunks.map(Ok)))))
    }

    async fn push_rollouts(
        &self,
        request: Request<Streaming<proto::PushRolloutsRequest>>,
    ) -> Result<Response<proto::PushRolloutsResponse>, Status> {
        let mut requests = request.into_inner();
        while let Some(request) = requests.message().await? {
            let lease = Lease(request.lease);
            // Checking reads every value, which would hold up the runtime's other work.
            let hub = self.0.clone();
            let accepted = tokio::task::spawn_blocking(move || accept_rollout(&hub, request)).await;
            if let Err(refusal) = accepted.map_err(|_| Status::unavailable("it is exiting"))? {
                let status = status_of(&refusal);
                self.0.dismiss(lease, Departure::Refused(refusal));
                return Err(status);
            }
        }
        Ok(Response::new(proto::PushRolloutsResponse {}))
    }
}

/// Follows one actor's control stream to its end.
async fn converse(
    hub: &Hub,
    lease: Lease,
    mut requests: Streaming<proto::JoinRequest>,
) -> Departure {
    loop {
        let message = match requests.message().await {
            Ok(Some(request)) => request.message,
            Ok(None) => return Departure::Left,
            Err(_) => return Departure::Lost,
        };
        let result = match message {
            Some(Message::Catalogue(catalogue)) => {
                let scenes: Vec<_> = catalogue.scenes.into_iter().map(Into::into).collect();
                hub.with_fleet(|fleet| {
                    fleet.handle_catalogue(lease, &scenes, &catalogue.fingerprints, Instant::now())
                })
            }
            Some(Message::Ready(ready)) => {
                (ready.try_into().map_err(Refusal::Wire)).and_then(|ready| {
                    hub.with_fleet(|fleet| fleet.handle_ready(lease, ready, Instant::now()))
                })
            }
            Some(Message::Heartbeat(beat)) => {
                hub.with_fleet(|fleet| fleet.handle_heartbeat(lease, beat.into()))
            }
            Some(Message::Fault(proto::Fault { message, scenes, host_works })) => {
                hub.take_fault(lease, Fault { message: printable(&message), scenes, host_works })
            }
            Some(Message::Evaluated(evaluated)) => {
                hub.with_fleet(|fleet| fleet.handle_evaluated(lease, decode_score(evaluated)))
            }
            Some(Message::Failure(failure)) => {
                return Departure::Failed(printable(&failure.message));
            }
            Some(Message::Hello(_)) | None => {
                Err(Refusal::Protocol("a message is empty, or a second Hello"))
            }
        };
        if let Err(refusal) = result {
            return Departure::Refused(refusal);
        }
    }
}

fn read_hello(hello: proto::Hello) -> Result<Hello, Refusal> {
    if hello.protocol != troupe_proto::PROTOCOL {
        return Err(Refusal::OtherProtocol(hello.protocol));
    }
    Ok(Hello {
        name: label(&hello.name),
        envs: (hello.envs > 0).then_some(hello.envs as usize),
        is_local: hello.is_local,
        held: hello.held.map(|held| (label(&hello.run), held.into())),
    })
}

fn accept_rollout(hub: &Hub, request: proto::PushRolloutsRequest) -> Result<(), Refusal> {
    let lease = Lease(request.lease);
    let format = hub.with_fleet(|fleet| {
        fleet.handle_heartbeat(lease, Default::default()).map(|()| fleet.format())
    })?;
    let format = format.ok_or(Refusal::Protocol("a rollout came before Ready"))?;
    let rollout = format.decode(request.rollout.ok_or(WireError::Missing("rollout"))?)?;
    let held = duration(request.held_seconds);
    hub.with_fleet(|fleet| {
        fleet.handle_rollout(lease, request.credit, rollout, held, Instant::now())
    })
}
