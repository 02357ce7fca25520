// What export needs of TorchScript and tch lacks: a trace with several outputs, and a module's graph.
// `script.rs` describes both. Each gives null, or why it failed.

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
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

struct Splice {
  const char* path;
  const size_t* arguments;
  size_t argument_count, result;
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
  if (value.isString()) {
    const auto& text = value.toStringRef();
    return new at::Tensor(at::tensor(std::vector<int64_t>(text.begin(), text.end()), at::kLong));
  }
  if (!value.isScalar()) return nullptr;
  return new at::Tensor(at::scalar_tensor(value.toScalar(), value.toScalar().type()));
}

std::shared_ptr<Graph> trace(Stack inputs, const std::function<Stack(Stack)>& body, Module* self,
                             const std::vector<std::string>& names) {
  auto unnamed = [](const at::Tensor&) { return std::string(); };
  return tracer::trace(std::move(inputs), body, unnamed, true, false, self, names).first->graph;
}

// The first input of a method's graph is its module.
void insert(const Splice& splice, Graph& graph) {
  // Freezing inlines every call, and makes constants of the weights, but only with the optimiser on.
  GraphOptimizerEnabledGuard optimiser(true);
  auto inner = freeze(load(splice.path), std::nullopt, false).get_method("forward").graph()->copy();
  inner->eraseInput(0);
  std::vector<Value*> arguments;
  for (size_t i = 0; i < splice.argument_count; i++)
    arguments.push_back(graph.inputs()[1 + splice.arguments[i]]);
  WithInsertPoint start(*graph.nodes().begin());
  graph.inputs()[1 + splice.result]->replaceAllUsesWith(insertGraph(graph, *inner, arguments)[0]);
  graph.eraseInput(1 + splice.result);
}

// A trace would keep whichever number it first saw, and whichever branch that led to.
void refuse_reading_tensors(Graph& graph) {
  for (const char* kind : {"aten::Bool", "aten::Float", "aten::item", "aten::is_nonzero"})
    for (Node* node : findAllNodes(graph, c10::Symbol::fromQualString(kind), true))
      if (node->input(0)->type()->cast<c10::TensorType>())
        throw std::runtime_error("the encoder branches on a tensor's values or makes a number of them");
}

}  // namespace

extern "C" const char* troupe_trace(const at::Tensor* const* inputs, const char* const* names,
                                    size_t input_count, size_t output_count, const Splice* splice,
                                    const char* manifest, void* context,
                                    void (*run)(void*, const at::Tensor**),
                                    void (*keep)(void*, const char*, size_t)) {
  return attempt([&] {
    Module module("__torch__.Policy");
    module.register_attribute("training", c10::BoolType::get(), false);
    auto body = [&](Stack) {
      std::vector<const at::Tensor*> outputs(output_count);
      run(context, outputs.data());
      return Stack{c10::ivalue::Tuple::create(stack_of(outputs.data(), output_count))};
    };
    auto graph = trace(stack_of(inputs, input_count), body, &module, {names, names + input_count});
    if (splice) insert(*splice, *graph);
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
    Module module = load(file);
    refuse_reading_tensors(*module.get_method("forward").graph());
    // Tracing it again leaves no branches, loops or sums of sizes.
    auto forward = [&](Stack arguments) { return Stack{module.forward(std::move(arguments))}; };
    auto graph = trace(stack_of(inputs, input_count), forward, nullptr, {});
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
