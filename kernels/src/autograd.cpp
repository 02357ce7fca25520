// A node of autograd whose backward pass is a Rust closure. `autograd.rs` describes it.

#include <torch/csrc/autograd/function.h>

using namespace torch::autograd;

namespace {

using Run = void (*)(void* closure, at::Tensor* gradient, at::Tensor** results);
using Drop = void (*)(void* closure);

struct RustBackward : Node {
  std::unique_ptr<void, Drop> closure;
  Run run;

  RustBackward(edge_list&& edges, void* closure, Run run, Drop drop)
      : Node(std::move(edges)), closure(closure, drop), run(run) {}

  variable_list apply(variable_list&& gradients) override {
    TORCH_CHECK(closure, "a kernel's backward pass can run only once");
    variable_list results(num_outputs());
    std::vector<at::Tensor*> given(results.size());
    if (gradients[0].defined()) run(closure.get(), &gradients[0], given.data());
    for (size_t place = 0; place < given.size(); ++place) {
      if (given[place]) results[place] = *std::unique_ptr<at::Tensor>(given[place]);
    }
    return results;
  }

  void release_variables() override { closure.reset(); }
};

}  // namespace

extern "C" bool troupe_is_recording() { return at::GradMode::is_enabled(); }

extern "C" void troupe_attach(const at::Tensor* output, const at::Tensor* const* inputs,
                              size_t count, void* closure, Run run, Drop drop) {
  edge_list edges;
  for (size_t place = 0; place < count; ++place) edges.push_back(impl::gradient_edge(*inputs[place]));
  auto node = std::make_shared<RustBackward>(std::move(edges), closure, run, drop);
  impl::set_gradient_edge(*output, {node, node->add_input_metadata(*output)});
}
