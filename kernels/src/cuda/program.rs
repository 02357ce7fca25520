//! Kernels in CUDA C++, compiled on first use for the GPU at hand.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use tch::{Device, Tensor};

use super::shim::{current_stream, index_of};

type Handle = *mut c_void;

/// CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, and _MINOR.
const CAPABILITY: [c_int; 2] = [75, 76];

/// It links the driver and torch's own NVRTC, whatever toolkit the host may have.
static NVIDIA: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: it is part of libtorch, which loads it in the same way.
    unsafe { Library::new("libcaffe2_nvrtc.so") }.expect("torch's CUDA libraries are installed")
});

/// Calls a function of the driver or of NVRTC, whose arguments must have its very types.
macro_rules! call {
    (@inferred $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        let function: unsafe extern "C" fn($(call!(@inferred $argument)),*) -> c_int =
            *NVIDIA.get(concat!(stringify!($name), "\0").as_bytes()).expect("CUDA has it");
        let status: c_int = function($($argument),*);
        assert!(status == 0, "{} failed with CUDA's error {status}", stringify!($name));
    }};
}

#[derive(Clone, Copy)]
pub struct Program {
    device: Device,
    context: Handle,
    module: Handle,
}

// SAFETY: any thread may use the driver's handles, and these are never freed.
unsafe impl Send for Program {}

impl Program {
    /// `source`, with `defines` such as `H=64`.
    pub fn get(device: Device, source: &'static str, defines: &[String]) -> Self {
        type Key = (Device, usize, Vec<String>);
        static PROGRAMS: LazyLock<Mutex<HashMap<Key, Program>>> = LazyLock::new(Mutex::default);
        let mut programs = PROGRAMS.lock().expect("no compilation has failed");
        let key = (device, source.as_ptr().addr(), defines.to_vec());
        *programs.entry(key).or_insert_with(|| Self::compile(device, source, defines))
    }

    fn compile(device: Device, source: &str, defines: &[String]) -> Self {
        let text = |text: String| CString::new(text).expect("it has no NUL");
        let (mut gpu, mut capability) = (0 as c_int, [0 as c_int; 2]);
        let [mut context, mut program, mut module]: [Handle; 3] = [null_mut(); 3];
        // SAFETY: the arguments are as in cuda.h and nvrtc.h, and all pointers outlive their calls.
        unsafe {
            call!(cuDeviceGet(&raw mut gpu, index_of(device)));
            call!(cuDevicePrimaryCtxRetain(&raw mut context, gpu));
            for (part, attribute) in capability.iter_mut().zip(CAPABILITY) {
                call!(cuDeviceGetAttribute(&raw mut *part, attribute, gpu));
            }
            let architecture = format!("-arch=sm_{}{}", capability[0], capability[1]);
            let options = defines.iter().map(|define| format!("-D{define}")).chain([architecture]);
            let (options, source) = (Vec::from_iter(options.map(text)), text(source.to_owned()));
            let options = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
            let none = null::<c_void>();
            call!(nvrtcCreateProgram(
                &raw mut program,
                source.as_ptr(),
                none,
                0 as c_int,
                none,
                none
            ));
            call!(nvrtcCompileProgram(program, options.len() as c_int, options.as_ptr()));
            let mut size = 0usize;
            call!(nvrtcGetCUBINSize(program, &raw mut size));
            let mut binary = vec![0u8; size];
            call!(nvrtcGetCUBIN(program, binary.as_mut_ptr()));
            call!(nvrtcDestroyProgram(&raw mut program));
            within(context, || call!(cuModuleLoadData(&raw mut module, binary.as_ptr())));
        }
        Self { device, context, module }
    }

    /// Queues a kernel after the work that this thread has given libtorch.
    ///
    /// # Safety
    ///
    /// The kernel must take pointers to `tensors` and then `numbers`, and stay within the tensors.
    pub unsafe fn launch(
        &self,
        name: &CStr,
        [blocks, threads]: [i64; 2],
        tensors: &[&Tensor],
        numbers: &[c_int],
    ) {
        assert!(tensors.iter().all(|each| each.device() == self.device && each.is_contiguous()));
        let pointers = Vec::from_iter(tensors.iter().map(|tensor| tensor.data_ptr()));
        let arguments: Vec<*const c_void> = (pointers.iter().map(|at| (&raw const *at).cast()))
            .chain(numbers.iter().map(|number| (&raw const *number).cast()))
            .collect();
        let (mut kernel, stream): (Handle, _) = (null_mut(), current_stream(self.device));
        let (blocks, threads, one) = (blocks as u32, threads as u32, 1u32);
        let (arguments, none) = (arguments.as_ptr(), null::<c_void>());
        // SAFETY: the arguments are as in cuda.h, and the kernel's are the caller's promise.
        unsafe {
            within(self.context, || {
                call!(cuModuleGetFunction(&raw mut kernel, self.module, name.as_ptr()));
                call!(cuLaunchKernel(
                    kernel, blocks, one, one, threads, one, one, 0u32, stream, arguments, none
                ));
            });
        }
    }
}

/// A thread's current context may be another GPU's, or none.
unsafe fn within(mut context: Handle, work: impl FnOnce()) {
    // SAFETY: the caller gives a live context.
    unsafe {
        call!(cuCtxPushCurrent_v2(context));
        work();
        call!(cuCtxPopCurrent_v2(&raw mut context));
    }
}
