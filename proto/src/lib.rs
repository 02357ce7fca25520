//! Code generated from `troupe/v1/*.proto`, and the limits that those files state.

/// The `troupe.v1` package.
#[allow(clippy::doc_overindented_list_items, clippy::doc_lazy_continuation)]
pub mod v1 {
    tonic::include_proto!("troupe.v1");
}

/// An encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Raised whenever old actors and new learners would misunderstand each other.
pub const PROTOCOL: u32 = 1;

pub const MAX_ROLLOUT_BYTES: usize = 1 << 30;

pub const WEIGHTS_CHUNK_BYTES: usize = 1 << 20;

/// HTTP/2's default of 64 KiB would cost a round trip for each 64 KiB of a rollout.
pub const STREAM_WINDOW_BYTES: u32 = 8 << 20;

/// Larger than all of an actor's streams together, so that a full one cannot stall the others.
pub const CONNECTION_WINDOW_BYTES: u32 = 4 * STREAM_WINDOW_BYTES;

/// For any message of `Join`. A catalogue of a million scenes fits.
pub const MAX_CONTROL_BYTES: usize = 256 << 20;
