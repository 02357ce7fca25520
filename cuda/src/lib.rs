//! What Troupe needs of CUDA and tch lacks: its own kernels, and graphs.
//!
//! Nothing here links to CUDA, or needs its toolkit to build. Every function is looked up at run
//! time, in libraries that come with torch. As in tch, a failure is a panic.
#![allow(unsafe_code)]

mod kernel;
mod replay;

pub use kernel::{Argument, Kernel};
pub use replay::Replayer;

use libloading::Library;

/// The linker drops this library, as no symbol of it is named. Loading it only on demand also saves
/// a CPU process about 300 MB. libtorch looks for CUDA only once, so this must come first.
pub fn load_backend() -> Result<(), libloading::Error> {
    // SAFETY: its initialisers register the CUDA backend with libtorch. It is never unloaded.
    unsafe { Library::new("libtorch_cuda.so") }.map(std::mem::forget)
}

/// In the form of tch's own panics, so that it is reported as they are.
fn fail(cause: &str) -> ! {
    panic!("Torch(\"{cause}")
}
