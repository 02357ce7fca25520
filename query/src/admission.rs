//! One bound on the memory behind `Act`, from a request's first byte until its answer has been read.
//! Without it, a client that can only ask could still end a run.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use prost::encoding::{WireType, decode_key, decode_varint, skip_field};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// Of one call's observations and states.
pub const MAX_CALL_BYTES: usize = 128 << 20;
/// With the names and shapes beside them.
pub const MAX_REQUEST_BYTES: usize = MAX_CALL_BYTES + (1 << 20);
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// Fields and sizes in a request. Each takes a byte or two to send, and far more to decode.
const MAX_ITEMS: usize = 100_000;
/// gRPC's flag and length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

/// Bytes of the budget. In a response's extensions, they are held until it has been sent.
#[derive(Clone)]
pub struct Room {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_TOTAL_BYTES)))
    }
}

impl Budget {
    pub(crate) fn take(&self, bytes: usize) -> Result<Room, Status> {
        let permit = self.0.clone().try_acquire_many_owned(bytes as u32);
        permit.map(|permit| Room { _permit: permit.into() }).map_err(|_| overloaded())
    }
}

pub(crate) fn overloaded() -> Status {
    Status::resource_exhausted(
        "too many calls of Act are waiting, or have yet to read their answers",
    )
}

/// Middleware for `Act`'s route.
pub async fn admit(State(budget): State<Budget>, request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (message, _rooms) = match read(body, &budget).await {
        Ok(read) => read,
        Err(status) => return status.into_http(),
    };
    let mut response = next.run(Request::from_parts(head, message.into())).await;
    let room = response.extensions_mut().remove::<Room>();
    let hold = move |data| Bytes::from_owner(Unsent { data, _room: room.clone() });
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

/// HTTP/2 keeps a frame for as long as the client leaves it unread.
struct Unsent {
    data: Bytes,
    _room: Option<Room>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

async fn read(mut body: Body, budget: &Budget) -> Result<(Vec<u8>, Vec<Room>), Status> {
    let (mut message, mut rooms, mut paid) = (Vec::new(), Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Status::cancelled("the request broke off"))?;
        message.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        if message.len() > MAX_REQUEST_BYTES {
            let problem = format!("a call of Act may take {} MiB", MAX_CALL_BYTES >> 20);
            return Err(Status::invalid_argument(problem));
        }
        if message.capacity() > paid {
            rooms.push(budget.take(message.capacity() - paid)?);
            paid = message.capacity();
        }
    }
    let mut items = MAX_ITEMS;
    let fields = message.get(PREFIX_BYTES..).unwrap_or_default();
    count_items(fields, Part::Request, &mut items).ok_or_else(|| {
        Status::invalid_argument("the request is malformed, or has too many fields")
    })?;
    Ok((message, rooms))
}

#[derive(Clone, Copy)]
enum Part {
    Request,
    /// Of `observations`.
    Entry,
    Array,
}

/// Walks an `ActRequest` without decoding it, for as long as any items are `left`.
fn count_items(mut fields: &[u8], part: Part, left: &mut usize) -> Option<()> {
    while !fields.is_empty() {
        *left = left.checked_sub(1)?;
        let (tag, kind) = decode_key(&mut fields).ok()?;
        match kind {
            WireType::LengthDelimited => {}
            WireType::StartGroup => return None,
            _ => {
                skip_field(kind, tag, &mut fields, Default::default()).ok()?;
                continue;
            }
        }
        let length = decode_varint(&mut fields).ok()? as usize;
        let inner = fields.split_off(..length)?;
        match (part, tag) {
            (Part::Request, 1) => count_items(inner, Part::Entry, left)?,
            (Part::Request | Part::Entry, 2) => count_items(inner, Part::Array, left)?,
            (Part::Array, 2) => *left = left.checked_sub(length)?,
            _ => {}
        }
    }
    Some(())
}
