#include <map>
#include <numeric>

#include "io/refusal.hpp"
#include "parameter/parameter_state.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/io/weights.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::test {
namespace {

using Floats = std::vector<float>;
using Paths = std::vector<std::string>;

constexpr std::int64_t experts = 12, inner = 4, outer = 6, matrix = inner * outer;
constexpr float gate_start = 0, up_start = 1000, down_start = 2000, bias_start = 7.001F;
const std::string bias_name = "mlp.gate.bias";

Floats counting(float start, std::int64_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), start);
  return values;
}

Floats expert_values(float start, std::int64_t expert) {
  return counting(start + static_cast<float>(expert * matrix), matrix);
}

struct Stored {
  Dims shape;
  Floats values;
  DType dtype = DType::float32;  ///< Or bfloat16, by cutting off the low half.

  friend bool operator==(const Stored&, const Stored&) = default;
};
using Tensors = std::map<std::string, Stored>;

Tensors one_per_expert() {
  Tensors tensors{{bias_name, {{experts}, counting(bias_start, experts)}}};
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    const std::string prefix = "mlp.experts." + std::to_string(expert);
    tensors[prefix + ".gate_proj.weight"] = {{inner, outer}, expert_values(gate_start, expert)};
    tensors[prefix + ".up_proj.weight"] = {{inner, outer}, expert_values(up_start, expert)};
    tensors[prefix + ".down_proj.weight"] = {{outer, inner}, expert_values(down_start, expert)};
  }
  return tensors;
}

Tensors stacked() {
  Floats fused;
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    for (const float start : {gate_start, up_start})
      std::ranges::copy(expert_values(start, expert), std::back_inserter(fused));
  }
  return {{bias_name, {{experts}, counting(bias_start, experts)}},
          {"mlp.experts.gate_up_proj", {{experts, 2 * inner, outer}, fused}},
          {"mlp.experts.down_proj", {{experts, outer, inner}, counting(down_start, experts * matrix)}}};
}

void write(const ScratchFolder& folder, const Tensors& tensors) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor.dtype, tensor.shape});
  WeightFolderWriter writer(folder.path(), entries, 1000);
  for (const auto& [name, tensor] : tensors) {
    for (const float& value : tensor.values)
      writer.append(std::as_bytes(std::span(&value, 1)).last(size_of(tensor.dtype)));
  }
  writer.commit();
}

Stored read_float32(const WeightFolder& folder, const std::string& name) {
  const TensorInfo& info = folder.file_of(name).at(name);
  Stored tensor{info.shape, Floats(element_count(info.shape))};
  folder.file_of(name).read(name, std::as_writable_bytes(std::span(tensor.values)));
  return tensor;
}

ParameterList sparse_block(Rank& rank) {
  using Widening = Parameter<P<"experts@expert mlp@tensor embed@fsdp">>;
  using Narrowing = Parameter<P<"experts@expert embed@fsdp mlp@tensor">>;
  const auto in = [](const char* name, int part, int parts) {
    return ParameterOptions{.experts = ExpertStorage{name, part, parts}};
  };
  return std::vector<NamedParameter>{
      {"mlp.experts.gate_proj.weight", Widening(rank, {experts, inner, outer}, in("gate_up_proj", 0, 2))},
      {"mlp.experts.up_proj.weight", Widening(rank, {experts, inner, outer}, in("gate_up_proj", 1, 2))},
      {"mlp.experts.down_proj.weight", Narrowing(rank, {experts, outer, inner}, in("down_proj", 0, 1))},
      {bias_name, Parameter<P<"experts">>(rank, {experts}, {.kind = ParameterKind::state})}};
}

TEST_CASE("experts load from either layout on any mesh, and are saved one by one under global numbers") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "expert=4", "expert=2,tensor=2", "fsdp=2,expert=3,tensor=2"));
  Tensors tensors = GENERATE(one_per_expert(), stacked());
  tensors["mlp.experts.12.up_proj.weight"] = {{1}, {0}};
  const ScratchFolder in, out;
  write(in, tensors);

  const auto by_rank = on_each_rank(mesh, [&](Rank& rank) {
    const ParameterList block = sparse_block(rank);
    std::pair<Paths, std::vector<Floats>> found{load_weights(block, in.path()), {}};
    for (const NamedParameter& entry : block) found.second.push_back(to_vector(entry.parameter.value()));
    save_weights(block, out.path(), {.max_file_bytes = 500});  // Files end inside a parameter.
    return found;
  });
  for (const auto& [unused, values] : by_rank) {
    CHECK(unused == Paths{"mlp.experts.12.up_proj.weight"});
    CHECK(values == std::vector{counting(gate_start, experts * matrix), counting(up_start, experts * matrix),
                                counting(down_start, experts * matrix), counting(bias_start, experts)});
  }
  const WeightFolder files(out.path());
  Tensors saved;
  for (const std::string& name : files.names()) saved[name] = read_float32(files, name);
  CHECK((saved == one_per_expert()));
}

TEST_CASE("an expert's tensor that is missing or does not fit is refused before any parameter changes") {
  const auto verdict = [](const Tensors& tensors) {
    const ScratchFolder folder;
    write(folder, tensors);
    Rank rank;
    const ParameterList block = sparse_block(rank);
    std::string message = refusal([&] { load_weights(block, folder.path()); });
    for (const NamedParameter& entry : block) CHECK_FALSE(entry.parameter.has_values());
    return message;
  };
  const auto changed = [](Tensors tensors, const std::string& name, const Dims& shape, DType dtype) {
    tensors[name] = {shape, Floats(element_count(shape)), dtype};
    return tensors;
  };
  const std::string last = "mlp.experts.11.down_proj.weight";
  Tensors incomplete = one_per_expert();
  incomplete.erase(last);
  CHECK_THAT(verdict(incomplete), says("'" + last + "' is missing"));
  CHECK_THAT(verdict(changed(incomplete, last, {inner, outer}, DType::float32)),
             says(last + "' has the shape [4, 6], and the model's config calls for [6, 4]"));
  CHECK_THAT(verdict(changed(incomplete, last, {outer, inner}, DType::int32)), says(last + "' is I32"));
  CHECK_THAT(verdict(changed(incomplete, last, {outer, inner}, DType::bfloat16)),
             says(last) && says("must have one type"));
  CHECK_THAT(verdict(changed(stacked(), "mlp.experts.gate_up_proj", {experts, outer, 2 * inner}, DType::float32)),
             says("gate_up_proj' has the shape [12, 6, 8], and the model's config calls for [12, 8, 6]"));
}

TEST_CASE("a router of any name stays out of FP8, and so does a matrix that is no product's weight") {
  const ScratchFolder out;
  Rank rank;
  const auto of = [&rank](Operation operation) {
    return Parameter<P<"a b">>(rank, {inner, outer}, {.operation = operation});
  };
  const ParameterList model = std::vector<NamedParameter>{
      {"linear", of(Operation::dot)}, {"chooser", of(Operation::router)}, {"centres", of(Operation::none)}};
  initialize(model, 1);
  CHECK(save_model(model, ModelConfig::parse("{}", "mine"), out.path(), {.dtype = DType::e4m3}).fp8_tensors == 1);
  CHECK(WeightFolder(out.path()).file_of("linear").at("linear").stored_type == "F8_E4M3");
}

TEST_CASE("two parameters that claim one part of a stacked tensor are refused, and not saved as one") {
  const ScratchFolder out;
  Rank rank;
  const auto stack = [&rank] {
    return Parameter<P<"experts a b">>(rank, {experts, inner, outer}, {.experts = ExpertStorage{"both"}});
  };
  const ParameterList model = std::vector<NamedParameter>{{"x.up.weight", stack()}, {"x.gate.weight", stack()}};
  initialize(model, 1);
  CHECK_THAT(refusal([&] { save_weights(model, out.path(), {.stack_experts = true}); }),
             says("x.both") && says("'x.gate.weight' and 'x.up.weight'"));
}

TEST_CASE("state is float32 in files whatever the weights are") {
  const ScratchFolder in, out;
  Rank rank;
  const ParameterList block = sparse_block(rank);
  Tensors tensors = stacked();
  write(in, tensors);
  load_weights(block, in.path());
  save_weights(block, out.path(), {.dtype = DType::bfloat16});
  const WeightFolder files(out.path());
  CHECK(read_float32(files, bias_name).values == counting(bias_start, experts));
  CHECK(files.file_of(bias_name).at("mlp.experts.3.up_proj.weight").stored_type == "BF16");

  tensors[bias_name].dtype = DType::bfloat16;
  write(in, tensors);
  load_weights(block, in.path());
  CHECK(block.at(bias_name).state().master().dtype() == DType::float32);
  CHECK(to_vector(block.at(bias_name).value()) == counting(7, experts));
}

}  // namespace
}  // namespace tessera::test
