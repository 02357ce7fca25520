//! Process-wide set-up: threads, the allocator and the device.
#![allow(unsafe_code)]

use tch::{Cuda, Device, Kind, Tensor};
use troupe_common::config::DeviceChoice;

#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error(
        "device `{choice}` needs CUDA, but {cause}. Where there is a GPU, `make setup` installs \
         the CUDA libraries; to do without, set the device to \"cpu\""
    )]
    NoCuda { choice: DeviceChoice, cause: String },
    #[error("there is no device `{choice}`: this host has {count} GPU(s), numbered from 0")]
    NoSuchGpu { choice: DeviceChoice, count: i64 },
}

/// Call this before any other use of libtorch, which looks for CUDA only once.
pub fn select_device(choice: DeviceChoice) -> Result<Device, DeviceError> {
    let Some(index) = choice.gpu_index() else {
        return Ok(Device::Cpu);
    };
    let no_cuda = |cause| DeviceError::NoCuda { choice, cause };
    // The linker drops this library, as no symbol of it is named. Loading it only on demand
    // also saves a CPU process about 300 MB.
    // SAFETY: its initialisers register the CUDA backend with libtorch. It is never unloaded.
    let backend = unsafe { libloading::Library::new("libtorch_cuda.so") };
    std::mem::forget(backend.map_err(|error| no_cuda(format!("it does not load ({error})")))?);
    match Cuda::device_count() {
        0 => Err(no_cuda("libtorch finds no usable GPU or driver".to_owned())),
        count if index >= count as usize => Err(DeviceError::NoSuchGpu { choice, count }),
        // A card may be listed and yet be full, or too old for this torch.
        _ => Tensor::f_ones([1], (Kind::Float, Device::Cuda(index)))
            .and_then(|one| one.f_double_value(&[0]))
            .map(|_| Device::Cuda(index))
            .map_err(|error| {
                no_cuda(format!("it fails: {}", without_backtrace(&error.to_string())))
            }),
    }
}

/// libtorch ends its messages with a C++ backtrace, which a panic's text holds in escaped form.
pub fn without_backtrace(message: &str) -> &str {
    let start = message.split("Exception raised from").next().unwrap_or(message);
    start.trim_end().trim_end_matches("\\n")
}

/// Gives the calling thread's tensor work `threads` threads, itself included. Each thread that has
/// such work calls it once. Two that ask for different numbers must not do so at the same time.
pub fn configure(threads: usize) {
    tch::set_num_threads(threads as i32);
    // A thread takes up the latest number on first use, which must not be another thread's.
    tch::get_num_threads();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build();
    std::mem::forget(pool.expect("a thread is configured once"));

    // Every update frees and allocates the same large tensors. By default glibc would hand them
    // back to the kernel each time, and fault them in again page by page.
    // SAFETY: mallopt only sets the allocator's options, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
        // Other threads' heaps of this size are otherwise unmapped as soon as they are empty.
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}

/// Has even blocks past the threshold of [`configure`] reused, if the main thread asks for them. That is
/// for a learner, which needs the same ones at every update; an actor's are scenes, read once.
pub fn reuse_large_blocks() {
    // SAFETY: as in `configure`.
    unsafe { libc::mallopt(libc::M_MMAP_MAX, 0) };
}
