//! NumPy's `.npy` files, written row by row.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use troupe_common::space::DType;

use crate::{StoreError, cannot};

/// The magic string, and version 1.0.
const START: &[u8] = b"\x93NUMPY\x01\x00";
/// Room for any shape, so that the number of rows can be filled in last.
const HEADER_BYTES: usize = 512;

/// What is written to it is rows, little-endian. It holds none until it is finished.
pub struct NpyFile {
    path: PathBuf,
    file: BufWriter<File>,
    dtype: DType,
    /// Of one row.
    shape: Vec<usize>,
}

impl NpyFile {
    pub fn create(path: &Path, dtype: DType, shape: &[usize]) -> Result<Self, StoreError> {
        let file = BufWriter::with_capacity(
            1 << 16,
            File::create_new(path).map_err(cannot("create", path))?,
        );
        let mut npy = Self { path: path.to_owned(), file, dtype, shape: shape.into() };
        npy.write_header(0).map_err(cannot("write", path))?;
        Ok(npy)
    }

    pub fn append(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), StoreError> {
        write(&mut self.file).map_err(cannot("write", &self.path))
    }

    pub fn finish(mut self, rows: u64) -> Result<(), StoreError> {
        let mut finish = || {
            self.file.rewind()?;
            self.write_header(rows)?;
            self.file.flush()
        };
        finish().map_err(cannot("write", &self.path))
    }

    fn write_header(&mut self, rows: u64) -> io::Result<()> {
        let kind = match self.dtype {
            DType::Bool => 'b',
            DType::Uint8 => 'u',
            DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => 'i',
            DType::Float32 | DType::Float64 => 'f',
        };
        let sizes: String = self.shape.iter().map(|size| format!(" {size},")).collect();
        let text = format!(
            "{{'descr': '<{kind}{}', 'fortran_order': False, 'shape': ({rows},{sizes})}}",
            self.dtype.bytes()
        );
        let length = HEADER_BYTES - START.len() - size_of::<u16>();
        self.file.write_all(START)?;
        self.file.write_all(&(length as u16).to_le_bytes())?;
        writeln!(self.file, "{text:width$}", width = length - 1)
    }
}
