//! Bytes that move to a file once there are many, since an episode may outgrow memory.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

const MAX_HELD_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Spool {
    /// It has no name, so it cannot be left behind.
    earlier: Option<File>,
    latest: Vec<u8>,
}

impl Spool {
    pub fn push(&mut self, bytes: &[u8], folder: &Path) -> io::Result<()> {
        self.latest.extend_from_slice(bytes);
        if self.latest.len() > MAX_HELD_BYTES {
            let file = match &mut self.earlier {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(folder)?),
            };
            file.write_all(&self.latest)?;
            self.latest.clear();
        }
        Ok(())
    }

    pub fn copy_to(&self, output: &mut impl Write) -> io::Result<()> {
        if let Some(mut file) = self.earlier.as_ref() {
            file.rewind()?;
            io::copy(&mut file, output)?;
        }
        output.write_all(&self.latest)
    }
}
