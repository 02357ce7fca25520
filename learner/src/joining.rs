//! Prepares the next batch while the training thread is busy with this one, or waits for its GPU.

use std::sync::mpsc::{Receiver, sync_channel};

use tch::Device;

use crate::server::Work;
use crate::training::{Batch, batch};

pub struct Joined {
    pub batch: Batch,
    /// Over its sequences, of the updates that their weights had had.
    pub mean_update: f64,
}

/// Passes all work on in its order, and holds at most one piece.
pub fn ahead(work: Receiver<Work>, device: Device) -> Receiver<Work<Box<Joined>>> {
    let (sender, receiver) = sync_channel(0);
    let mut known_spaces = None;
    let mut join = move |work: Work| match work {
        Work::Begin { spaces, scenes } => {
            known_spaces = Some(Box::clone(&spaces));
            Work::Begin { spaces, scenes }
        }
        Work::Train(parts) => {
            let rollout = batch::join(&parts);
            let updates =
                parts.iter().map(|part| part.rollout.version.update * part.envs.len() as u64);
            let mean_update = updates.sum::<u64>() as f64 / rollout.envs as f64;
            let spaces = known_spaces.as_ref().expect("`Begin` comes first");
            Work::Train(Box::new(Joined {
                batch: Batch::new(rollout, spaces, device),
                mean_update,
            }))
        }
        Work::Evaluated(score) => Work::Evaluated(score),
        Work::Command(command) => Work::Command(command),
    };
    std::thread::spawn(move || work.into_iter().try_for_each(|work| sender.send(join(work)).ok()));
    receiver
}
