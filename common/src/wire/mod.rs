//! Conversions to and from the generated protobuf types. What comes off the network is checked
//! here, once, and everything past this module may trust it.

mod array;
mod control;
mod rollout;
mod space;
mod weights;

pub use array::{decode_array, encode_array};
pub use control::{
    Fingerprints, Ready, decode_score, differing_fingerprints, duration, encode_score,
};
pub use rollout::{RolloutFormat, usable_measures};
pub use space::{decode_spaces, encode_space, wide};
pub use weights::{WeightsAssembler, weights_chunks};

use crate::schema::SchemaError;

/// Enough for a deep traceback.
const MAX_TEXT_BYTES: usize = 20_000;
const MAX_LABEL_CHARACTERS: usize = 100;

/// Control characters, and those that reverse the text after them.
fn moves_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON, with escapes for what serde leaves as it is and a terminal would act on.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c > '~' && moves_a_terminal(c) {
            true => escaped += &format!("\\u{:04x}", c as u32),
            false => escaped.push(c),
        }
    }
    escaped
}

/// As [`printable`], for a name: short, and on one line.
pub fn label(text: &str) -> String {
    let start: String = text.chars().take(MAX_LABEL_CHARACTERS).collect();
    start.replace(moves_a_terminal, "\u{fffd}")
}

/// A peer's text, made safe for a terminal and a log. If it is too long its middle goes, as a
/// traceback ends with the cause.
pub fn printable(text: &str) -> String {
    let start = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let end = text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES / 2));
    let kept = [&text[..start], if end > start { " ... " } else { "" }, &text[start.max(end)..]];
    kept.concat().replace(|c: char| moves_a_terminal(c) && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a message lacks its `{0}`")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Schema(#[from] SchemaError),
}
