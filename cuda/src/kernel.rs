//! Kernels in CUDA C, compiled by NVRTC for the card at hand, and launched on libtorch's stream.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;
use tch::{Device, Tensor};

use crate::fail;

const BLOCK_THREADS: usize = 256;
/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
const CAPABILITY: [c_int; 2] = [75, 76];

type Handle = *mut c_void;

/// A lookup in these also searches what they depend on: CUDA's runtime, its driver, and NVRTC.
static LIBRARIES: LazyLock<[Library; 2]> = LazyLock::new(|| {
    ["libtorch_cuda.so", "libcaffe2_nvrtc.so"].map(|name| {
        // SAFETY: both are torch's own, which it would load itself.
        unsafe { Library::new(name) }.unwrap_or_else(|error| fail(&error.to_string()))
    })
});

/// Calls a C function that gives zero for success. The types must be those of its header.
macro_rules! call {
    ($name:ident($($value:expr => $kind:ty),* $(,)?)) => {{
        static FUNCTION: LazyLock<unsafe extern "C" fn($($kind),*) -> c_int> = LazyLock::new(|| {
            // SAFETY: the caller has stated the signature, and the libraries are never unloaded.
            let find = |library: &Library| unsafe { library.get(stringify!($name).as_bytes()).map(|f| *f) }.ok();
            LIBRARIES.iter().find_map(find).unwrap_or_else(|| fail(concat!("CUDA lacks ", stringify!($name))))
        });
        match FUNCTION($($value),*) {
            0 => {}
            code => fail(&format!("{} gave error {code}", stringify!($name))),
        }
    }};
}

pub enum Argument<'a> {
    /// A `long long`.
    Count(i64),
    /// The address of a contiguous tensor's row.
    Row(&'a Tensor, i64),
    Null,
}

/// It stays loaded until the process ends.
#[derive(Clone, Copy)]
pub struct Kernel {
    handle: Handle,
    device: c_int,
}

// SAFETY: the handle belongs to no thread or context, and is only passed to the driver.
unsafe impl Send for Kernel {}

impl Kernel {
    /// `names` are of `extern "C"` kernels in `source`.
    pub fn compile<const N: usize>(source: &str, names: [&CStr; N], device: Device) -> [Self; N] {
        let Device::Cuda(index) = device else { panic!("kernels need a GPU") };
        let device = index as c_int;
        let (binary, mut library) = (compile_for(source, device), null_mut());
        // SAFETY: `binary` is a whole cubin, which the driver copies. No options are given.
        unsafe {
            call!(cuLibraryLoadData(
                &mut library => *mut Handle, binary.as_ptr() => *const u8,
                null_mut() => Handle, null_mut() => Handle, 0 => c_uint,
                null_mut() => Handle, null_mut() => Handle, 0 => c_uint,
            ));
        }
        names.map(|name| {
            let mut handle = null_mut();
            // SAFETY: `library` has just been loaded.
            unsafe {
                call!(cuLibraryGetKernel(
                    &mut handle => *mut Handle, library => Handle, name.as_ptr() => *const c_char,
                ));
            }
            Self { handle, device }
        })
    }

    /// Queues at least `threads` threads, behind libtorch's own work.
    ///
    /// # Safety
    ///
    /// `arguments` must be those that the kernel declares, and hold all that it reads and writes.
    pub unsafe fn launch(self, threads: i64, arguments: &[Argument]) {
        let word = |argument: &Argument| match *argument {
            Argument::Count(count) => count,
            Argument::Row(tensor, row) => {
                assert!(tensor.is_contiguous());
                let row_bytes = tensor.stride()[0] * tensor.kind().elt_size_in_bytes() as i64;
                tensor.data_ptr() as i64 + row * row_bytes
            }
            Argument::Null => 0,
        };
        let words: Vec<i64> = arguments.iter().map(word).collect();
        let addresses: Vec<*const i64> = words.iter().map(std::ptr::from_ref).collect();
        let blocks = (threads as usize).div_ceil(BLOCK_THREADS) as c_uint;
        let mut stream = null_mut();
        // SAFETY: the caller's promise. The driver copies the arguments before it returns.
        unsafe {
            // The default stream means that of the thread's current device.
            call!(cudaSetDevice(self.device => c_int));
            call!(aoti_torch_get_current_cuda_stream(self.device => c_int, &mut stream => *mut Handle));
            call!(cuLaunchKernel(
                self.handle => Handle,
                blocks => c_uint, 1 => c_uint, 1 => c_uint,
                BLOCK_THREADS as c_uint => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, stream => Handle,
                addresses.as_ptr() => *const *const i64, null_mut() => Handle,
            ));
        }
    }
}

/// Machine code, and not PTX, which a driver older than NVRTC would refuse.
fn compile_for(source: &str, device: c_int) -> Vec<u8> {
    let [major, minor] = CAPABILITY.map(|attribute| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe {
            call!(cuDeviceGetAttribute(&mut value => *mut c_int, attribute => c_int, device => c_int));
        }
        value
    });
    let text = |text: String| CString::new(text).expect("it holds no NUL");
    let (source, target) = (text(source.into()), text(format!("-arch=sm_{major}{minor}")));
    let (mut program, mut size) = (null_mut(), 0);
    // SAFETY: NVRTC's documented sequence, with a buffer of the size that it asks for.
    unsafe {
        call!(nvrtcCreateProgram(
            &mut program => *mut Handle, source.as_ptr() => *const c_char, null() => *const c_char,
            0 => c_int, null_mut() => Handle, null_mut() => Handle,
        ));
        call!(nvrtcCompileProgram(program => Handle, 1 => c_int, &target.as_ptr() => *const *const c_char));
        call!(nvrtcGetCUBINSize(program => Handle, &mut size => *mut usize));
        let mut binary = vec![0; size];
        call!(nvrtcGetCUBIN(program => Handle, binary.as_mut_ptr() => *mut u8));
        call!(nvrtcDestroyProgram(&mut program => *mut Handle));
        binary
    }
}
