//! The `Control` service. Its commands queue behind the batches that the learner already has, which
//! is why none of those is lost.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::{Request, Response, Status};
use troupe_proto::v1::control_server::Control;
use troupe_proto::v1::{self as proto, Saved};
use troupe_query::Reply;

use super::hub::{Hub, MAX_COMMANDS};

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Save { keep: bool },
    Pause,
    Stop,
}

/// For the training thread, which saves the run whatever the action.
pub struct Command {
    pub action: Action,
    pub reply: oneshot::Sender<Saved>,
    _place: OwnedSemaphorePermit,
}

pub struct Service {
    hub: Arc<Hub>,
    places: Arc<Semaphore>,
}

impl Service {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, places: Arc::new(Semaphore::new(MAX_COMMANDS)) }
    }

    async fn command(&self, action: Action) -> Reply<Saved> {
        let _place = (self.places.clone().try_acquire_owned())
            .map_err(|_| Status::resource_exhausted("too many commands are waiting"))?;
        let (reply, saved) = oneshot::channel();
        self.hub.command(Command { action, reply, _place });
        saved.await.map(Response::new).map_err(|_| Status::unavailable("it is exiting"))
    }
}

#[tonic::async_trait]
impl Control for Service {
    async fn save_checkpoint(
        &self,
        request: Request<proto::SaveCheckpointRequest>,
    ) -> Reply<Saved> {
        let saved = self.command(Action::Save { keep: request.get_ref().keep }).await?;
        if saved.get_ref().checkpoint.is_empty() {
            return Err(Status::failed_precondition("the run has yet to make an update"));
        }
        Ok(saved)
    }

    async fn pause(&self, _: Request<proto::PauseRequest>) -> Reply<Saved> {
        self.command(Action::Pause).await
    }

    async fn resume(&self, _: Request<proto::ResumeRequest>) -> Reply<proto::ResumeResponse> {
        self.hub.resume().map(|()| Response::new(proto::ResumeResponse {}))
    }

    async fn stop(&self, _: Request<proto::StopRequest>) -> Reply<Saved> {
        self.command(Action::Stop).await
    }
}
