//! Looping GIFs, written frame by frame.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use gif::{DisposalMethod, Encoder, Repeat};
use troupe_common::rollout::Frame;

use crate::{StoreError, WholeFile, cannot, open_whole};

/// 50 ms, in GIF's hundredths of a second.
const DELAY: u16 = 5;
/// The quantiser learns from one pixel in this many. Up to 256 colours are kept exactly.
const SAMPLING: i32 = 10;

/// Nothing appears under its name until it is finished.
pub struct Animation {
    path: PathBuf,
    /// Until the first frame gives the size.
    file: Option<WholeFile>,
    film: Option<Film>,
}

struct Film {
    encoder: Encoder<BufWriter<WholeFile>>,
    last: Frame,
    /// Held back, as identical frames only add to its delay.
    patch: gif::Frame<'static>,
}

impl Animation {
    pub fn create(path: &Path) -> Result<Self, StoreError> {
        let file = open_whole(path)?;
        Ok(Self { path: path.to_owned(), file: Some(file), film: None })
    }

    pub fn add(&mut self, frame: Frame) -> Result<(), StoreError> {
        let result = match (self.file.take(), &mut self.film) {
            (Some(file), film) => Film::new(file, frame).map(|new| *film = Some(new)),
            (None, film) => film.as_mut().expect("the first frame made it").add(frame),
        };
        result.map_err(cannot("write", &self.path))
    }

    pub fn finish(self) -> Result<(), StoreError> {
        let finish = || {
            let Film { mut encoder, patch, .. } =
                self.film.ok_or(io::Error::other("there are no frames"))?;
            encoder.write_frame(&patch).map_err(io::Error::other)?;
            encoder.into_inner().map_err(io::Error::other)?.into_inner()?.commit()
        };
        finish().map_err(cannot("write", &self.path))
    }
}

impl Film {
    fn new(file: WholeFile, first: Frame) -> io::Result<Self> {
        let encoder = Encoder::new(BufWriter::new(file), first.width, first.height, &[]);
        let mut encoder = encoder.map_err(io::Error::other)?;
        encoder.set_repeat(Repeat::Infinite).map_err(io::Error::other)?;
        Ok(Self { encoder, patch: patch(&first, 0, first.height.into()), last: first })
    }

    fn add(&mut self, frame: Frame) -> io::Result<()> {
        let [before, now] = [&self.last, &frame].map(|frame| [frame.height, frame.width]);
        if before != now {
            return Err(io::Error::other(format!(
                "a frame is {now:?}, and the first was {before:?}"
            )));
        }
        let row_bytes = 3 * usize::from(frame.width);
        let differs = || {
            self.last.rgb.chunks(row_bytes).zip(frame.rgb.chunks(row_bytes)).map(|(a, b)| a != b)
        };
        let (top, bottom) = match differs().position(|row| row).zip(differs().rposition(|row| row))
        {
            Some((top, last)) => (top, last + 1),
            None if self.patch.delay <= u16::MAX - DELAY => {
                self.patch.delay += DELAY;
                return Ok(());
            }
            None => (0, 1),
        };
        self.encoder.write_frame(&self.patch).map_err(io::Error::other)?;
        (self.patch, self.last) = (patch(&frame, top, bottom), frame);
        Ok(())
    }
}

/// Some rows of a frame, to be drawn over the frame before.
fn patch(frame: &Frame, top: usize, bottom: usize) -> gif::Frame<'static> {
    let row_bytes = 3 * usize::from(frame.width);
    let rows = &frame.rgb[top * row_bytes..bottom * row_bytes];
    let patch = gif::Frame::from_rgb_speed(frame.width, (bottom - top) as u16, rows, SAMPLING);
    gif::Frame { top: top as u16, delay: DELAY, dispose: DisposalMethod::Keep, ..patch }
}
