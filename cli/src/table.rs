//! Text for a terminal. Whatever came from elsewhere is escaped, so that it stays text.

use std::io::Write;

use anyhow::Result;
use tabwriter::TabWriter;

pub const MAX_MEASURE_COLUMNS: usize = 8;
const MAX_NAME_CHARACTERS: usize = 48;

/// Lines up the cells that tabs divide.
pub fn align(page: &str) -> Result<String> {
    let mut aligned = TabWriter::new(Vec::new());
    aligned.write_all(page.as_bytes())?;
    Ok(String::from_utf8(aligned.into_inner()?)?)
}

/// Long names are paths, which differ at their ends.
pub fn ending(name: &str) -> &str {
    name.char_indices().nth_back(MAX_NAME_CHARACTERS - 1).map_or(name, |(start, _)| &name[start..])
}

/// Spells out whatever a terminal would act on, or would hide.
pub fn shown(text: &str) -> String {
    let escaped = |part: &str| part.escape_debug().to_string();
    let is_harmless = |c: char| matches!(c, '"' | '\'' | '\\');
    let parts = text.split_inclusive(is_harmless);
    parts
        .map(|part| {
            let body = part.trim_end_matches(is_harmless);
            escaped(body) + &part[body.len()..]
        })
        .collect()
}
