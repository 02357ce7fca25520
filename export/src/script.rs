//! TorchScript files: making one from a run of the network, and reading one's operations back.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};

use anyhow::{Result, bail};
use tch::{CModule, Tensor};
use tempfile::NamedTempFile;
use troupe_policy::runtime::without_backtrace;

/// An `at::Tensor`.
type Handle = *const c_void;

#[repr(C)]
struct RawOperand {
    id: usize,
    example: *mut c_void,
}

#[repr(C)]
struct RawSplice {
    path: *const c_char,
    arguments: *const usize,
    argument_count: usize,
    result: usize,
}

unsafe extern "C" {
    fn troupe_trace(
        inputs: *const Handle,
        names: *const *const c_char,
        input_count: usize,
        output_count: usize,
        splice: Option<&RawSplice>,
        manifest: *const c_char,
        context: *mut c_void,
        run: unsafe extern "C" fn(*mut c_void, *mut Handle),
        keep: unsafe extern "C" fn(*mut c_void, *const u8, usize),
    ) -> *const c_char;

    fn troupe_unfold(
        bytes: *const u8,
        size: usize,
        inputs: *const Handle,
        input_count: usize,
        context: *mut c_void,
        visit: unsafe extern "C" fn(*mut c_void, *const c_char, *const RawOperand, usize, usize),
    ) -> *const c_char;
}

pub struct Node {
    /// Such as `aten::linear`.
    pub kind: String,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
}

pub struct Operand {
    pub id: usize,
    /// What it held in one run. Numbers and lists of integers come as tensors, and nothing else does.
    pub example: Option<Tensor>,
}

/// A module to put into a trace whole, in place of one of the trace's inputs.
pub struct Splice {
    /// tch saves only to a file, and libtorch only to one whose name has a stem.
    file: NamedTempFile,
    /// Places among the trace's inputs.
    arguments: Vec<usize>,
    result: usize,
}

impl Splice {
    pub fn new(module: &CModule, arguments: Vec<usize>, result: usize) -> Result<Self> {
        let file = NamedTempFile::with_suffix(".pt")?;
        module.save(file.path())?;
        Ok(Self { file, arguments, result })
    }
}

struct Tracing<'a> {
    body: &'a mut dyn FnMut() -> Vec<Tensor>,
    output_count: usize,
    outputs: Vec<Tensor>,
    file: Vec<u8>,
}

/// A module whose `forward` does what `body` does with `inputs`, and gives a tuple.
///
/// Any other tensor that `body` reads becomes a constant.
pub fn trace(
    inputs: &[Tensor],
    names: &[&str],
    output_count: usize,
    splice: Option<Splice>,
    manifest: &str,
    body: &mut dyn FnMut() -> Vec<Tensor>,
) -> Result<Vec<u8>> {
    unsafe extern "C" fn run(context: *mut c_void, outputs: *mut Handle) {
        // SAFETY: it is the context that was passed, which nothing else is using.
        let tracing = unsafe { &mut *context.cast::<Tracing>() };
        tracing.outputs = (tracing.body)();
        // SAFETY: the shim has room for `output_count`.
        unsafe { std::slice::from_raw_parts_mut(outputs, tracing.output_count) }
            .copy_from_slice(&handles(&tracing.outputs));
    }
    unsafe extern "C" fn keep(context: *mut c_void, bytes: *const u8, size: usize) {
        // SAFETY: as above, and the bytes outlast this call.
        unsafe {
            (*context.cast::<Tracing>()).file = std::slice::from_raw_parts(bytes, size).into()
        }
    }

    // A first run fills the network's caches, so that those become constants too.
    let mut tracing = Tracing { outputs: body(), body, output_count, file: Vec::new() };
    assert_eq!(names.len(), inputs.len());
    // The module is saved as source code. libtorch numbers any names that are then the same.
    let identifier = |name: &&str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let names = names.iter().map(identifier).map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (manifest, inputs) = (CString::new(manifest)?, handles(inputs));
    let path = CString::new(
        splice.as_ref().map_or(&[][..], |splice| splice.file.path().as_os_str().as_encoded_bytes()),
    )?;
    let splice = splice.as_ref().map(|Splice { arguments, result, .. }| RawSplice {
        path: path.as_ptr(),
        arguments: arguments.as_ptr(),
        argument_count: arguments.len(),
        result: *result,
    });
    // SAFETY: there is a name for each input, and everything outlasts the call.
    check(unsafe {
        troupe_trace(
            inputs.as_ptr(),
            names.as_ptr(),
            inputs.len(),
            output_count,
            splice.as_ref(),
            manifest.as_ptr(),
            (&raw mut tracing).cast(),
            run,
            keep,
        )
    })?;
    Ok(tracing.file)
}

/// Runs a module on `inputs`, and gives the operations that it did, in order. The first gives the inputs.
pub fn unfold(file: &[u8], inputs: &[Tensor]) -> Result<Vec<Node>> {
    unsafe extern "C" fn visit(
        context: *mut c_void,
        kind: *const c_char,
        operands: *const RawOperand,
        input_count: usize,
        output_count: usize,
    ) {
        // SAFETY: the shim passes back the context, with a name and that many operands. It gives
        // up each example.
        unsafe {
            let mut operands = (0..input_count + output_count).map(|place| {
                let RawOperand { id, example } = *operands.add(place);
                Operand {
                    id,
                    example: (!example.is_null()).then(|| Tensor::from_ptr(example.cast())),
                }
            });
            (*context.cast::<Vec<Node>>()).push(Node {
                kind: CStr::from_ptr(kind).to_string_lossy().into_owned(),
                inputs: operands.by_ref().take(input_count).collect(),
                outputs: operands.collect(),
            });
        }
    }

    tch::jit::set_graph_executor_optimize(false);
    let (mut nodes, inputs) = (Vec::<Node>::new(), handles(inputs));
    let context = (&raw mut nodes).cast();
    // SAFETY: the lengths are those of the slices, and everything outlasts the call.
    check(unsafe {
        troupe_unfold(file.as_ptr(), file.len(), inputs.as_ptr(), inputs.len(), context, visit)
    })?;
    Ok(nodes)
}

fn handles(tensors: &[Tensor]) -> Vec<Handle> {
    tensors.iter().map(|tensor| tensor.as_ptr().cast()).collect()
}

fn check(failure: *const c_char) -> Result<()> {
    if failure.is_null() {
        return Ok(());
    }
    // SAFETY: the shim keeps the text until this thread's next failure.
    let cause = unsafe { CStr::from_ptr(failure) }.to_string_lossy();
    bail!("TorchScript failed: {}", without_backtrace(&cause))
}
