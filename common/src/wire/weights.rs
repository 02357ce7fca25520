//! Weights, cut into chunks that any gRPC client accepts.

use troupe_proto::WEIGHTS_CHUNK_BYTES;
use troupe_proto::v1::WatchWeightsResponse;

use super::WireError;
use crate::rollout::{Version, Weights};

pub fn weights_chunks(weights: Weights) -> impl Iterator<Item = WatchWeightsResponse> {
    let total = weights.data.len();
    (0..total).step_by(WEIGHTS_CHUNK_BYTES).map(move |offset| WatchWeightsResponse {
        version: Some(weights.version.into()),
        total_bytes: total as u64,
        data: weights.data.slice(offset..total.min(offset + WEIGHTS_CHUNK_BYTES)),
    })
}

#[derive(Default)]
pub struct WeightsAssembler {
    version: Version,
    data: Vec<u8>,
}

impl WeightsAssembler {
    /// Gives the weights when `chunk` is their last.
    pub fn push(&mut self, chunk: WatchWeightsResponse) -> Result<Option<Weights>, WireError> {
        let version = chunk.version.try_into()?;
        let received = (self.data.len() + chunk.data.len()) as u64;
        if received > chunk.total_bytes || (!self.data.is_empty() && version != self.version) {
            return Err(WireError::Invalid("the chunks of the weights do not add up".to_owned()));
        }
        self.version = version;
        self.data.extend_from_slice(&chunk.data);
        Ok((received == chunk.total_bytes)
            .then(|| Weights { version, data: std::mem::take(&mut self.data).into() }))
    }
}
