// at::cuda::CUDAGraph, behind a C interface. Each function gives null, or why it failed.
//
// That class's header needs the CUDA toolkit, and its library may not be loadable. So its methods
// are found by their mangled names, which hold for the one release of torch that Troupe accepts.

#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

namespace {

using Pool = std::pair<unsigned long long, unsigned long long>;
// cudaStreamCaptureModeThreadLocal: other threads may go on using the GPU.
constexpr int CAPTURE_MODE = 1;

struct Graph {
  // The class takes under 200 bytes.
  alignas(16) char object[1024];
  // The default stream cannot be captured.
  c10::Stream stream;
  c10::Stream callers_stream;
};

template <typename Result = void, typename... Arguments>
Result call(const char* method, Graph* graph, Arguments... arguments) {
  static void* library = dlopen("libtorch_cuda.so", RTLD_LAZY);
  void* address = dlsym(library, (std::string("_ZN2at4cuda9CUDAGraph") + method).c_str());
  TORCH_CHECK(address, "this torch's CUDAGraph has no ", method);
  return reinterpret_cast<Result (*)(void*, Arguments...)>(address)(graph->object, arguments...);
}

template <typename Work>
const char* attempt(Work work) {
  thread_local std::string failure;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    failure = error.what();
    return failure.c_str();
  }
}

}  // namespace

// From here to `end`, this thread's work on `device` is recorded and not done. The graph shares its
// scratch memory with `sibling`, if there is one.
extern "C" const char* troupe_graph_begin(int device, Graph* sibling, Graph** made) {
  return attempt([&] {
    c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    c10::Device gpu(c10::kCUDA, device);
    cuda.setDevice(gpu);
    // A graph cannot use the blocks that earlier work has cached, and needs as many again.
    at::accelerator::emptyCache();
    c10::Stream stream = sibling ? sibling->stream : cuda.getStreamFromGlobalPool(gpu);
    Graph* graph = *made = new Graph{{}, stream, cuda.exchangeStream(stream)};
    call("C1Eb", graph, false);
    Pool pool = sibling ? call<Pool>("4poolEv", sibling) : Pool{};
    call("13capture_beginESt4pairIyyE21cudaStreamCaptureMode", graph, pool, CAPTURE_MODE);
  });
}

extern "C" const char* troupe_graph_end(Graph* graph) {
  return attempt([&] {
    call("11capture_endEv", graph);
    c10::impl::VirtualGuardImpl(c10::kCUDA).exchangeStream(graph->callers_stream);
  });
}

extern "C" const char* troupe_graph_replay(Graph* graph) {
  return attempt([&] { call("6replayEv", graph); });
}

extern "C" const char* troupe_graph_free(Graph* graph) {
  return attempt([&] {
    call("D1Ev", graph);
    delete graph;
  });
}
