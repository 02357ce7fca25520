//! Custom autograd functions, which tch lacks.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;

use tch::Tensor;

type Closure = Box<dyn FnMut(&Tensor) -> Vec<Option<Tensor>> + Send>;

// C++ only hands the closure back.
#[allow(improper_ctypes)]
unsafe extern "C" {
    safe fn troupe_is_recording() -> bool;

    fn troupe_attach(
        output: *const c_void,
        inputs: *const *const c_void,
        count: usize,
        closure: *mut Closure,
        run: unsafe extern "C" fn(*mut Closure, *mut c_void, *mut *mut c_void),
        drop: unsafe extern "C" fn(*mut Closure),
    );
}

/// Makes `output`, which a kernel has computed from `inputs`, differentiable, if gradients are being
/// recorded for any of them.
///
/// `backward` takes the output's gradient, and gives one for each input that requires it, or adds to a
/// leaf's own and gives none. It must not hold `output`, which holds it. Nothing checks that what it
/// holds is unchanged by then.
pub fn attach<const N: usize>(
    output: Tensor,
    inputs: [&Tensor; N],
    mut backward: impl FnMut(&Tensor) -> [Option<Tensor>; N] + Send + 'static,
) -> Tensor {
    unsafe extern "C" fn run(
        closure: *mut Closure,
        gradient: *mut c_void,
        results: *mut *mut c_void,
    ) {
        // SAFETY: the node owns the closure, lends the gradient, and takes N results over.
        unsafe {
            let gradient = ManuallyDrop::new(Tensor::from_ptr(gradient.cast()));
            for (place, result) in (*closure)(&gradient).into_iter().enumerate() {
                if let Some(result) = result {
                    *results.add(place) = ManuallyDrop::new(result).as_mut_ptr().cast();
                }
            }
        }
    }
    unsafe extern "C" fn release(closure: *mut Closure) {
        // SAFETY: it came from `Box::into_raw`, and the node releases it once.
        drop(unsafe { Box::from_raw(closure) });
    }

    if troupe_is_recording() && inputs.iter().any(|input| input.requires_grad()) {
        assert!(output.is_floating_point() && !output.requires_grad());
        let closure: Box<Closure> = Box::new(Box::new(move |gradient| backward(gradient).into()));
        let handles = inputs.map(|input| input.as_ptr().cast());
        // SAFETY: every handle is a live tensor's, and the call throws only for what was asserted.
        unsafe {
            troupe_attach(
                output.as_ptr().cast(),
                handles.as_ptr(),
                N,
                Box::into_raw(closure),
                run,
                release,
            );
        }
    }
    output
}
