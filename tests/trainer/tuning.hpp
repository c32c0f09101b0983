#pragma once
// Small models with adapters, for the tests of fine-tuning.

#include "support/ranks.hpp"
#include "tessera/tessera.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {

inline ModelSettings small_model(const std::string& preset, const std::string& mesh = "") {
  ModelSettings settings;
  settings.model = preset;
  settings.overrides = {preset == "qwen3.5-tiny" ? "num_hidden_layers=4" : "num_hidden_layers=2", "vocab_size=257"};
  settings.mesh = mesh;
  settings.threads = 1;
  return settings;
}

inline TokenBatch some_rows() { return TokenData::synthetic({.vocabulary = 64, .length = 6}).batch(0, 4); }

inline std::vector<float> logits_of(const LanguageModel& model) {
  const NoGradients untracked(model.rank());
  return to_vector(model.logits(some_rows(), 0));
}

/// B starts at 0, which would hide the adapter.
inline void randomize_adapters(const ParameterList& model) {
  for (std::uint64_t seed = 0; const NamedParameter& entry : adapter_parameters(model)) {
    const AnyParameter& factor = entry.parameter;
    const detail::Form form{&factor.rank(), factor.layout(), factor.shape()};
    factor.assign({detail::trusted, detail::random_normal(form, DType::float32, ++seed, 0.05F)});
  }
}

/// What `program` returns for the source's model on the first rank.
template <class Program>
auto with_model(const ModelSource& source, const Program& program) {
  return on_first_rank(Mesh::parse(*source.settings().mesh), [&](Rank& rank) { return program(*source.load(rank)); });
}

}  // namespace tessera::test
