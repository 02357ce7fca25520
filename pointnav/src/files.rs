//! Reading a dataset's files, and the cache for what is made from them.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

/// Of one file, unpacked.
const MAX_BYTES: u64 = 2 << 30;

/// Any error, of `parse` too, names the file. One that ends in `.gz` is unpacked.
pub fn load<T>(path: &Path, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    read(path).and_then(parse).with_context(|| format!("cannot read {}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not an ordinary file");
    ensure!(metadata.len() <= MAX_BYTES, "it is over the limit of 2 GiB");
    let bytes = std::fs::read(path)?;
    ensure!(!bytes.is_empty(), "it is empty");
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "it is a Git LFS pointer, and not the data: run `git lfs pull`"
    );
    if path.extension().is_none_or(|extension| extension != "gz") {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    (MultiGzDecoder::new(&bytes[..]).take(MAX_BYTES + 1).read_to_end(&mut unpacked))
        .context("it is truncated or corrupt, or not gzip")?;
    ensure!(unpacked.len() as u64 <= MAX_BYTES, "it unpacks to over the limit of 2 GiB");
    Ok(unpacked)
}

pub fn load_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    load(path, |bytes| {
        let text = String::from_utf8(bytes).context("it is not UTF-8")?;
        Ok(serde_json::from_str(&with_nulls(text.trim_start_matches('\u{feff}')))?)
    })
}

/// Python writes an unreachable goal's distance as `Infinity`, which JSON lacks.
fn with_nulls(json: &str) -> String {
    let (mut result, mut is_quoted) = (String::with_capacity(json.len()), false);
    for piece in json.split_inclusive('"') {
        if !is_quoted && piece.contains(['I', 'N']) {
            let words = ["-Infinity", "Infinity", "NaN"];
            result += &words.iter().fold(piece.to_owned(), |text, word| text.replace(word, "null"));
        } else {
            result += piece;
        }
        let escapes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_quoted ^= escapes % 2 == 0;
    }
    result
}

/// The place in the user's cache for what follows from `key`. Its folder exists.
pub fn cached(kind: &str, key: &[u8]) -> Result<PathBuf> {
    const ADVICE: &str = "set XDG_CACHE_HOME to a folder that can be written";
    let folder = dirs::cache_dir().context(ADVICE)?.join("troupe").join(kind);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}; {ADVICE}", folder.display()))?;
    let digest = Sha256::digest(key);
    Ok(folder.join(digest[..12].iter().map(|byte| format!("{byte:02x}")).collect::<String>()))
}

/// Waits until no other process is making `path`. Dropping the result lets the next one in.
pub fn lock_beside(path: &Path) -> Result<File> {
    let path = path.with_extension("lock");
    let lock = |file: File| file.lock().map(|()| file);
    File::create(&path).and_then(lock).with_context(|| format!("cannot lock {}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_bare_words_become_null() {
        assert_eq!(
            super::with_nulls(r#"{"NaN\"Infinity\\": [NaN, -Infinity], "a": Infinity}"#),
            r#"{"NaN\"Infinity\\": [null, null], "a": null}"#
        );
    }
}
