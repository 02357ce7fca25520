// The parts of libtorch's CUDA interface that tch lacks. `shim.rs` describes each function.
//
// libtorch_cuda is loaded on demand and its headers need the CUDA toolkit, so its functions are
// looked up by their names in the pinned release.

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <cstring>

namespace {

using Pool = std::pair<unsigned long long, unsigned long long>;
// cudaStreamCaptureModeThreadLocal: other threads may go on pinning memory.
constexpr int THREAD_LOCAL = 1;

template <class Result = void, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  static void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library ? dlsym(library, name) : nullptr;
  TORCH_CHECK(function, "libtorch_cuda has no ", name);
  return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
}

struct Graph {
  // Room for an at::cuda::CUDAGraph, which takes under 200 bytes.
  alignas(16) char inner[1024];
  c10::OptionalStreamGuard capturing;

  Graph() { call("_ZN2at4cuda9CUDAGraphC1Eb", inner, false); }
  ~Graph() { call("_ZN2at4cuda9CUDAGraphD1Ev", inner); }
};

template <class Work>
char* error_of(Work work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return strdup(error.what());
  }
}

}  // namespace

extern "C" void troupe_allow_tf32(bool is_allowed) {
  at::globalContext().setAllowTF32CuBLAS(is_allowed);
  at::globalContext().setAllowTF32CuDNN(is_allowed);
}

extern "C" char* troupe_pinned_bytes(int64_t count, at::Tensor** bytes) {
  return error_of([&] {
    *bytes = new at::Tensor(at::empty({count}, at::dtype(at::kByte).pinned_memory(true)));
  });
}

extern "C" char* troupe_current_stream(int device, void** stream) {
  return error_of([&] {
    TORCH_CHECK(!call<int>("aoti_torch_get_current_cuda_stream", device, stream), "no stream");
  });
}

extern "C" char* troupe_graph_begin(int device, Graph* sibling, Graph** begun) {
  return error_of([&] {
    // A graph has memory of its own, which can come from what earlier work left in the cache.
    at::accelerator::synchronizeDevice(device);
    at::accelerator::emptyCache();
    auto graph = std::make_unique<Graph>();
    // The default stream cannot be captured.
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    graph->capturing.reset_stream(cuda.getStreamFromGlobalPool(c10::Device(c10::kCUDA, device)));
    Pool pool = sibling ? call<Pool>("_ZN2at4cuda9CUDAGraph4poolEv", sibling->inner) : Pool();
    call("_ZN2at4cuda9CUDAGraph13capture_beginESt4pairIyyE21cudaStreamCaptureMode", graph->inner,
         pool, THREAD_LOCAL);
    *begun = graph.release();
  });
}

extern "C" char* troupe_graph_end(Graph* graph) {
  return error_of([&] {
    call("_ZN2at4cuda9CUDAGraph11capture_endEv", graph->inner);
    graph->capturing.reset();
  });
}

extern "C" char* troupe_graph_replay(Graph* graph) {
  return error_of([&] { call("_ZN2at4cuda9CUDAGraph6replayEv", graph->inner); });
}

extern "C" void troupe_graph_free(Graph* graph) { delete graph; }
