#include "tessera/models/decoder_stages.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "models/stage_cuts.hpp"
#include "parameter/parameter_state.hpp"

namespace tessera::detail {
namespace {

/// The start of the layers' paths, such as "model.layers.": of the lists that are long enough, the heaviest.
std::string layers_prefix(const ParameterList& parameters, std::int64_t layers) {
  std::map<std::string, std::pair<std::set<std::int64_t>, std::int64_t>> lists;
  for (const NamedParameter& entry : parameters) {
    std::vector<std::string> paths = entry.aliases;
    paths.push_back(entry.path);
    for (const std::string& path : paths) {
      const std::optional<LayerPath> place = layer_path(path);
      if (!place || place->number >= layers) continue;
      auto& [numbers, weights] = lists[std::string(place->list)];
      numbers.insert(place->number);
      weights += element_count(sizes(entry.parameter.shape()));
    }
  }
  std::erase_if(lists, [&](const auto& list) { return std::ssize(list.second.first) < layers; });
  if (!lists.empty())
    return std::ranges::max_element(lists, {}, [](const auto& list) { return list.second.second; })->first;
  throw LayoutError(Fault::indivisible,
                    fmt::format("a pipeline finds a decoder's layers by their numbers, and `visit` has no list of {}. "
                                "Name them like layers.0 and layers.1.",
                                layers));
}

/// For each parameter, the pieces that use it: 0 for the embedding, then the layers, and last the head.
std::vector<std::vector<std::int64_t>> users_of(const ParameterList& parameters, std::int64_t layers) {
  const std::string prefix = layers_prefix(parameters, layers);
  const auto piece_of = [&](const std::string& path, std::int64_t outside) {
    const std::optional<LayerPath> place = layer_path(path);
    return place && place->list == prefix ? 1 + std::min(place->number, layers) : outside;
  };
  std::vector<std::vector<std::int64_t>> users;
  bool after_layers = false;
  for (const NamedParameter& entry : parameters) {
    std::vector<std::int64_t>& own = users.emplace_back(1, piece_of(entry.path, after_layers ? layers + 1 : 0));
    after_layers = own[0] > 0;
    for (const std::string& alias : entry.aliases) own.push_back(piece_of(alias, layers + 1));
  }
  return users;
}

void require_cuts(const std::vector<std::int64_t>& cuts, std::int64_t chunks, std::int64_t layers) {
  const auto fits = [layers](std::int64_t count) { return count >= 0 && count <= layers; };
  if (std::ssize(cuts) == chunks && std::ranges::all_of(cuts, fits) && std::reduce(cuts.begin(), cuts.end()) == layers)
    return;
  throw LayoutError(
      Fault::indivisible,
      fmt::format("the pipeline's cuts {} must be {} numbers, one for each chunk, that add up to {} layers",
                  fmt::join(cuts, ","), chunks, layers));
}

}  // namespace

DecoderStages::DecoderStages(Rank& rank, const ParameterList& parameters, std::int64_t layers,
                             const PipelineOptions& options)
    : stages_(rank.mesh().stages()), options_(options), cuts_(options.cuts) {
  const std::vector<std::vector<std::int64_t>> users = users_of(parameters, layers);
  std::vector<double> weights(layers + 2);
  for (auto own = users.begin(); const NamedParameter& entry : parameters) {
    const AnyParameter& parameter = entry.parameter;
    if (width_ == 0 && parameter.layout().has("embed"))
      width_ = parameter.shape()[parameter.layout().names().find("embed")].size;
    for (const std::int64_t piece : *own++)
      weights[piece] += piece > 0 ? static_cast<double>(element_count(sizes(parameter.shape()))) : 0;
  }
  const std::int64_t count = std::int64_t{stages_} * options.chunks_per_stage;
  if (cuts_.empty()) cuts_ = balanced_cuts(weights, count);
  require_cuts(cuts_, count, layers);

  std::vector<int> chunk_of_piece{0};
  for (int chunk = 0; chunk < chunks(); ++chunk) chunk_of_piece.insert(chunk_of_piece.end(), cuts_[chunk], chunk);
  chunk_of_piece.push_back(chunks() - 1);
  for (auto own = users.begin(); const NamedParameter& entry : parameters) {
    first_chunks_.emplace_back(entry.parameter, chunk_of_piece[std::ranges::min(*own)]);
    std::vector<int> stages;
    for (const std::int64_t piece : *own++) stages.push_back(chunk_of_piece[piece] % stages_);
    entry.parameter.place_on_stages(stages);
  }
}

int DecoderStages::first_trained_chunk() const {
  int first = chunks() - 1;
  for (const auto& [parameter, chunk] : first_chunks_) {
    if (parameter.state().learns()) first = std::min(first, chunk);
  }
  return first;
}

std::int64_t DecoderStages::first_layer(int chunk) const { return std::reduce(cuts_.begin(), cuts_.begin() + chunk); }

PipelineSchedule DecoderStages::schedule(int microbatches) const {
  PipelineSchedule made = options_.schedule
                              ? options_.schedule(stages_, options_.chunks_per_stage, microbatches)
                              : PipelineSchedule::interleaved(stages_, options_.chunks_per_stage, microbatches);
  if (made.chunks == chunks() && made.microbatches == microbatches) return made;
  throw InputError(fmt::format("pipeline schedule: it has {} chunks and {} microbatches, and the step {} and {}",
                               made.chunks, made.microbatches, chunks(), microbatches));
}

void require_plain_loss(bool is_plain) {
  if (is_plain) return;
  throw LayoutError(Fault::indivisible,
                    "this decoder changes its loss in training_loss or microbatch_loss, which a pipeline cannot cut "
                    "into stages. Override head or extra_loss instead, or pass an objective.");
}

}  // namespace tessera::detail
