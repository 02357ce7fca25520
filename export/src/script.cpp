// What export needs of TorchScript and tch lacks: a trace with several outputs, and a module's graph.
// `script.rs` describes both. Each gives null, or why it failed.

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

using namespace torch::jit;

namespace {

struct Operand {
  size_t id;
  // The receiver owns it.
  at::Tensor* example;
};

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

Stack stack_of(const at::Tensor* const* tensors, size_t count) {
  Stack stack;
  for (size_t i = 0; i < count; i++) stack.emplace_back(*tensors[i]);
  return stack;
}

at::Tensor* as_tensor(const c10::IValue& value) {
  if (value.isTensor()) return new at::Tensor(value.toTensor());
  if (value.isIntList()) return new at::Tensor(at::tensor(value.toIntVector(), at::kLong));
  if (!value.isScalar()) return nullptr;
  return new at::Tensor(at::scalar_tensor(value.toScalar(), value.toScalar().type()));
}

}  // namespace

extern "C" const char* troupe_trace(const at::Tensor* const* inputs, const char* const* names,
                                    size_t input_count, size_t output_count, const char* manifest,
                                    void* context, void (*run)(void*, const at::Tensor**),
                                    void (*keep)(void*, const char*, size_t)) {
  return attempt([&] {
    Module module("__torch__.Policy");
    module.register_attribute("training", c10::BoolType::get(), false);
    auto body = [&](Stack) {
      std::vector<const at::Tensor*> outputs(output_count);
      run(context, outputs.data());
      return Stack{c10::ivalue::Tuple::create(stack_of(outputs.data(), output_count))};
    };
    auto unnamed = [](const at::Tensor&) { return std::string(); };
    auto graph = tracer::trace(stack_of(inputs, input_count), body, unnamed, true, false, &module,
                               {names, names + input_count})
                     .first->graph;
    c10::QualifiedName forward(*module.type()->name(), "forward");
    module.type()->addMethod(module._ivalue()->compilation_unit()->create_function(forward, graph));
    std::ostringstream file;
    module.save(file, {{"manifest.json", manifest}});
    std::string bytes = file.str();
    keep(context, bytes.data(), bytes.size());
  });
}

extern "C" const char* troupe_unfold(const char* bytes, size_t size, const at::Tensor* const* inputs,
                                     size_t input_count, void* context,
                                     void (*visit)(void*, const char*, const Operand*, size_t, size_t)) {
  return attempt([&] {
    std::istringstream file(std::string(bytes, size));
    // Freezing inlines every call, and makes constants of the weights.
    Module module = freeze(load(file), std::nullopt, false);
    auto graph = module.get_method("forward").graph()->copy();
    graph->eraseInput(0);
    std::vector<Node*> nodes{graph->param_node()};
    nodes.insert(nodes.end(), graph->nodes().begin(), graph->nodes().end());

    // With every value made an output, one run gives an example of each.
    std::unordered_map<Value*, size_t> ids;
    for (Node* node : nodes)
      for (Value* value : node->outputs()) ids[value] = graph->registerOutput(value);
    Stack examples = stack_of(inputs, input_count);
    InterpreterState(Code(graph, "forward")).run(examples);

    for (Node* node : nodes) {
      std::vector<Operand> operands;
      for (auto values : {node->inputs(), node->outputs()})
        for (Value* value : values) operands.push_back({ids[value], as_tensor(examples[ids[value]])});
      visit(context, node->kind().toQualString(), operands.data(), node->inputs().size(),
            node->outputs().size());
    }
  });
}
