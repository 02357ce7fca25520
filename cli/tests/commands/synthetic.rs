//! gRPC clients that are not Troupe's: an actor with no envs, and a health check.

use std::net::SocketAddr;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use troupe_common::config::Config;
use troupe_common::rollout::{Credit, Outcome, Rollout};
use troupe_common::space::Leaf;
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_common::wire::{Ready, RolloutFormat};
use troupe_proto::v1::join_request::Message as Request;
use troupe_proto::v1::join_response::Message as Response;
use troupe_proto::v1::training_client::TrainingClient;
use troupe_proto::v1::{self as proto};
use troupe_proto::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

/// For a learner that only synthetic actors feed.
pub const CONFIG: &str = "steps = 1e12\nenv.id = 'Unused-v0'\n";

pub async fn connect(address: SocketAddr) -> Option<Channel> {
    let endpoint = (Endpoint::from_shared(format!("http://{address}")).unwrap())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    endpoint.connect().await.ok()
}

pub async fn is_serving(channel: Channel) -> bool {
    let answer = HealthClient::new(channel).check(HealthCheckRequest::default()).await;
    answer.is_ok_and(|answer| answer.get_ref().status() == ServingStatus::Serving)
}

pub struct Synthetic {
    pub client: TrainingClient<Channel>,
    pub lease: u64,
    control: mpsc::Sender<proto::JoinRequest>,
    responses: Streaming<proto::JoinResponse>,
    format: RolloutFormat,
    envs: usize,
    /// The observations of every rollout.
    seen: Bytes,
}

impl Synthetic {
    /// Sends no heartbeats unless it is told to.
    pub async fn join(address: SocketAddr, envs: usize) -> Result<Self, Status> {
        Self::seeing(Leaf::Discrete { n: 2, start: 0 }, address, envs).await
    }

    pub async fn seeing(
        observation: Leaf,
        address: SocketAddr,
        envs: usize,
    ) -> Result<Self, Status> {
        let mut client = TrainingClient::new(connect(address).await.unwrap());
        let (control, requests) = mpsc::channel(4);
        let hello = proto::Hello {
            protocol: 1,
            name: "synthetic".into(),
            envs: envs as u32,
            ..Default::default()
        };
        control.try_send(proto::JoinRequest { message: Some(Request::Hello(hello)) }).unwrap();
        let mut responses = client.join(ReceiverStream::new(requests)).await?.into_inner();
        let Some(Response::Welcome(welcome)) = responses.message().await?.unwrap().message else {
            panic!("Welcome comes first");
        };
        let leaf_bytes = observation.bytes();
        let spaces = Spaces::try_from(SpaceTrees {
            has_mask: false,
            observation: Tree::Leaf(observation),
            action: Tree::Leaf(Leaf::Discrete { n: 2, start: 0 }),
        })
        .unwrap();
        let format = RolloutFormat::new(&Config::parse(&welcome.config, &[]).unwrap(), spaces);
        let seen = vec![0; envs * format.steps * leaf_bytes].into();
        let actor = Self { client, lease: welcome.lease, control, responses, format, envs, seen };
        actor.tell(Request::Catalogue(Default::default())).await;
        Ok(actor)
    }

    pub async fn tell(&self, message: Request) {
        let _ = self.control.send(proto::JoinRequest { message: Some(message) }).await;
    }

    /// Answers any assignment on the way to the next credit, and gives a sound use of that.
    pub async fn next_rollout(&mut self) -> Result<proto::PushRolloutsRequest, Status> {
        loop {
            match self.responses.message().await?.and_then(|response| response.message) {
                Some(Response::Assignment(assignment)) => {
                    let ready = Ready {
                        assignment: assignment.id,
                        spaces: self.format.spaces.clone(),
                        groups: vec![self.envs],
                        fingerprints: Default::default(),
                        episodes: Vec::new(),
                    };
                    self.tell(Request::Ready(ready.into())).await;
                }
                Some(Response::Credit(credit)) => {
                    return Ok(self.rollout(credit.try_into().unwrap()));
                }
                _ => return Err(Status::cancelled("the run is over")),
            }
        }
    }

    pub async fn push(&mut self, request: proto::PushRolloutsRequest) -> Result<(), Status> {
        self.client.push_rollouts(tokio_stream::once(request)).await.map(drop)
    }

    /// How the learner ends the control stream.
    pub async fn refusal(&mut self) -> Status {
        loop {
            if let Err(status) = self.next_rollout().await {
                return status;
            }
        }
    }

    fn rollout(&self, credit: Credit) -> proto::PushRolloutsRequest {
        let (envs, rows) = (self.envs, self.envs * self.format.steps);
        let rollout = Rollout {
            version: credit.version,
            envs,
            state: vec![0.0; envs * self.format.state_width],
            first_mask: vec![false; envs],
            observations: vec![self.seen.clone()],
            actions: (0..rows).map(|row| (row % 2) as f32).collect(),
            log_probs: vec![0.5f32.ln(); rows],
            values: vec![0.0; rows],
            next_values: vec![0.0; rows],
            rewards: vec![1.0; rows],
            outcomes: vec![Outcome::Running; rows],
            episode_ids: vec![0; rows],
            scene_ids: vec![-1; rows],
            ..Default::default()
        };
        let rollout = Some(self.format.encode(rollout));
        proto::PushRolloutsRequest {
            lease: self.lease,
            credit: credit.id,
            rollout,
            held_seconds: 0.0,
        }
    }
}
