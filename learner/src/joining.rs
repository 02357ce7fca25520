//! Joins the next batch while the training thread is busy with this one, or waits for its GPU.

use std::sync::mpsc::{Receiver, sync_channel};

use troupe_common::rollout::Rollout;

use crate::server::Work;
use crate::training::batch;

pub struct Joined {
    pub rollout: Rollout,
    /// Over its sequences, of the updates that their weights had had.
    pub mean_update: f64,
}

/// Passes all work on in its order, and holds at most one piece.
pub fn ahead(work: Receiver<Work>) -> Receiver<Work<Box<Joined>>> {
    let (sender, receiver) = sync_channel(0);
    std::thread::spawn(move || work.into_iter().try_for_each(|work| sender.send(join(work)).ok()));
    receiver
}

fn join(work: Work) -> Work<Box<Joined>> {
    match work {
        Work::Train(parts) => {
            let rollout = batch::join(&parts);
            let updates =
                parts.iter().map(|part| part.rollout.version.update * part.envs.len() as u64);
            let mean_update = updates.sum::<u64>() as f64 / rollout.envs as f64;
            Work::Train(Box::new(Joined { rollout, mean_update }))
        }
        Work::Begin { spaces, scenes } => Work::Begin { spaces, scenes },
        Work::Evaluated(score) => Work::Evaluated(score),
        Work::Command(command) => Work::Command(command),
    }
}
