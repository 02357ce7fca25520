//! The secret that a learner and its actors share.

use std::fmt;
use std::path::{Path, PathBuf};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub const TOKEN_VARIABLE: &str = "TROUPE_TOKEN";
pub const READ_TOKEN_VARIABLE: &str = "TROUPE_READ_TOKEN";
pub const CHALLENGE_BYTES: usize = 32;

const SCHEME: &str = "Bearer ";
/// Anyone may ask for a proof, and then guess at the token offline.
const MIN_CHARACTERS: usize = 16;
/// It must fit in a header.
const MAX_CHARACTERS: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the token file {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: std::io::Error },
    #[error(
        "the token in {0} must be {MIN_CHARACTERS} to {MAX_CHARACTERS} ASCII characters with no \
         space: `openssl rand -hex 32` makes one"
    )]
    Malformed(String),
}

#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// From `file` if there is one, or else from `variable` if that is set and not empty.
    pub fn load(file: Option<&Path>, variable: &str) -> Result<Option<Self>, TokenError> {
        let (text, source) = match (file, std::env::var_os(variable)) {
            (Some(path), _) => (
                std::fs::read_to_string(path)
                    .map_err(|error| TokenError::Unreadable { path: path.to_owned(), error })?,
                path.display().to_string(),
            ),
            (None, Some(text)) if !text.is_empty() => {
                (text.to_string_lossy().into_owned(), variable.to_owned())
            }
            _ => return Ok(None),
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        let is_usable = (MIN_CHARACTERS..=MAX_CHARACTERS).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_usable.then(|| Some(Self(text.to_owned()))).ok_or(TokenError::Malformed(source))
    }

    /// The value of the `authorization` header.
    pub fn header(&self) -> String {
        format!("{SCHEME}{}", self.0)
    }

    /// In constant time. Comparing digests hides the length too.
    pub fn is_in(&self, header: &[u8]) -> bool {
        let (scheme, token) = header.split_at_checked(SCHEME.len()).unwrap_or_default();
        scheme.eq_ignore_ascii_case(SCHEME.as_bytes())
            && Sha256::digest(&self.0).ct_eq(&Sha256::digest(token)).into()
    }

    /// Shows knowledge of the token without giving it away.
    pub fn prove(&self, challenge: &[u8]) -> Vec<u8> {
        self.mac(challenge).finalize().into_bytes().to_vec()
    }

    pub fn is_proved_by(&self, proof: &[u8], challenge: &[u8]) -> bool {
        self.mac(challenge).verify_slice(proof).is_ok()
    }

    fn mac(&self, challenge: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.0.as_bytes()).expect("HMAC takes any key");
        Mac::chain_update(mac, b"troupe learner").chain_update(challenge)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
