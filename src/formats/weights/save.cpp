#include <algorithm>
#include <numeric>
#include <set>

#include "comm/gather.hpp"
#include "formats/companion_files.hpp"
#include "formats/config_json.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/safetensors_header.hpp"
#include "formats/weight_files.hpp"
#include "formats/weights/merged_rows.hpp"
#include "formats/weights/shared_save.hpp"
#include "formats/weights/stacked_names.hpp"
#include "formats/weights/table_choice.hpp"
#include "formats/weights/tensor_encoder.hpp"
#include "nn/adapted.hpp"
#include "tessera/io/weights.hpp"

namespace tessera {
namespace detail {
namespace {

/// Tensors whose sizes have the most factors of two go first, so that every one is aligned in its file.
void sort_for_alignment(std::vector<TensorStack>& stacks) {
  std::ranges::stable_sort(stacks, std::greater(), [](const TensorStack& stack) {
    return std::gcd(entry_bytes(stack.entry, stack.entry.name), std::int64_t{8});
  });
}

std::vector<SafetensorsWriter::Entry> entries_of(const std::vector<TensorStack>& stacks) {
  std::vector<SafetensorsWriter::Entry> entries(stacks.size());
  std::ranges::transform(stacks, entries.begin(), &TensorStack::entry);
  return entries;
}

/// transformers would look for the Python files that `auto_map` names, where it has the family itself.
void forget_absent_code(ModelConfig& config, const std::filesystem::path& folder) {
  if (!has_code(parse_config_json(config.json(), config.origin())["auto_map"], folder)) config.erase("auto_map");
}

enum class WithConfig : std::uint8_t { no, yes };

/// Writes a plan's tensors, and completes its summary. `device` is that of the source's rows.
class PlanWriter {
 public:
  PlanWriter(Rank& rank, Device& device, ExportPlan& plan, RowSource& source)
      : rank_(rank), device_(device), plan_(plan), source_(source) {}

  /// Every rank goes through the same steps, and only the first has files.
  SaveSummary write(const std::filesystem::path& folder, const SaveOptions& options, WithConfig with_config) {
    if (rank_.is_first()) change_.emplace(folder);
    write_tensors(change_ ? change_->stage() : "", options, 1);
    commit(folder, options, with_config);
    rank_.barrier();
    return plan_.summary;
  }

  /// Each rank makes only the tensors of its own files.
  SaveSummary write_in_shares(const std::filesystem::path& folder, const SaveOptions& options,
                              const Together& together) {
    together(rank_, [&] {
      if (rank_.is_first()) change_.emplace(folder);
    });
    const std::string stage = first_text(rank_, change_ ? change_->stage().string() : "");
    together(rank_, [&] { write_tensors(stage, options, rank_.mesh().size()); });
    plan_.summary.requantized = !first_text(rank_, plan_.summary.requantized ? "yes" : "").empty();
    together(rank_, [&] { commit(folder, options, WithConfig::yes); });
    return plan_.summary;
  }

 private:
  void commit(const std::filesystem::path& folder, const SaveOptions& options, WithConfig with_config) {
    if (!change_) return;
    if (options.add_files) options.add_files(change_->stage());
    if (with_config == WithConfig::yes) {
      forget_absent_code(plan_.config, folder);
      plan_.config.write(change_->stage());
    }
    plan_.summary.set_aside = change_->commit([&](const std::string& name) {
      return options.add_files && name != model_files::config ? is_model_file(name) : is_weight_file(name);
    });
    change_.reset();
  }

  void write_tensors(const std::filesystem::path& stage, const SaveOptions& options, int writers) {
    std::vector<SafetensorsWriter::Entry> entries;
    std::vector<const PlannedTensor*> owners;
    for (const PlannedTensor& tensor : plan_.tensors) {
      entries.push_back(tensor.entry);
      if (tensor.scales) entries.push_back({tensor.scales->name, {}, tensor.scales->shape, tensor.scales->type});
      owners.resize(entries.size(), &tensor);
    }
    std::vector<TensorStack> stacks = options.stack_layers ? stack_numbered(entries) : each_alone(entries);
    sort_for_alignment(stacks);
    if (rank_.index() < writers)
      files_.emplace(stage, entries_of(stacks), options.max_file_bytes, rank_.index(), writers);
    for (std::size_t i = 0; i < stacks.size(); ++i) {
      if (files_ && !files_->has(i)) continue;
      for (const std::size_t member : stacks[i].members) {
        const PlannedTensor& tensor = *owners[member];
        entries[member].name == tensor.entry.name ? encode(tensor, true) : write_scales(tensor);
      }
    }
    if (files_) files_->finish();
  }

  void encode(const PlannedTensor& tensor, bool writes) {
    source_.prepare(tensor);
    std::vector<std::byte>& scales = scales_[&tensor];
    if (!files_) return;
    EncodedScales made = encode_tensor(device_, tensor, source_, plan_.scales_are_powers_of_two, [&](auto bytes) {
      if (writes) files_->append(bytes);
    });
    if (made.fresh && plan_.must_keep_codes) {
      throw InputError("'" + tensor.entry.name +
                       "' cannot keep its FP8 codes in this layout, since one of its blocks would need several scales. "
                       "Name an FP8 block size to quantize it afresh.");
    }
    plan_.summary.requantized |= made.fresh && plan_.from_fp8;
    scales = std::move(made.bytes);
  }

  void write_scales(const PlannedTensor& tensor) {
    if (!scales_.contains(&tensor)) encode(tensor, false);  // Alignment put them before their codes.
    const std::vector<std::byte> bytes = std::move(scales_.extract(&tensor).mapped());
    if (files_) files_->append(bytes);
  }

  Rank& rank_;
  Device& device_;
  ExportPlan& plan_;
  RowSource& source_;
  std::optional<FolderChange> change_;
  std::optional<WeightFiles> files_;
  std::map<const PlannedTensor*, std::vector<std::byte>> scales_;  ///< Encoded, and not yet written.
};

Rank& rank_of(const ParameterList& parameters) {
  if (parameters.size() == 0) throw InputError("there are no parameters to save");
  return parameters.begin()->parameter.rank();
}

SaveSummary write_from_ranks(const ParameterList& model, const ModelConfig& config, const std::filesystem::path& folder,
                             const SaveOptions& options, const FillParameters& fill,
                             WithConfig with_config = WithConfig::yes, const Together& together = {}) {
  const ParameterList parameters = without_factors(model);
  const WeightTable table = choose_table(parameters, config, options.table);
  const ExportSource source(options.source, config, table);
  ExportPlan plan = plan_export(source.with_repeats(parameters, table), config, table, source, options, false);
  Rank& rank = rank_of(parameters);
  if (!together) {
    RowsOfRanks rows(rank, parameters, fill);
    MergedRows merged(rows, parameters, rank.device());
    return PlanWriter(rank, rank.device(), plan, merged).write(folder, options, with_config);
  }
  Rank alone;
  RowsOfRanks rows(alone, parameters, fill);
  return PlanWriter(rank, alone.device(), plan, rows).write_in_shares(folder, options, together);
}

}  // namespace

SaveSummary save_model_in_shares(const ParameterList& parameters, const ModelConfig& config,
                                 const std::filesystem::path& folder, const SaveOptions& options,
                                 const FillParameters& fill, const Together& together) {
  return write_from_ranks(parameters, config, folder, options, fill, WithConfig::yes, together);
}

}  // namespace detail

SaveSummary save_model(const ParameterList& parameters, const ModelConfig& config, const std::filesystem::path& folder,
                       const SaveOptions& options) {
  return detail::write_from_ranks(parameters, config, folder, options, {});
}

void save_weights(const ParameterList& parameters, const std::filesystem::path& folder, const SaveOptions& options) {
  if (options.dtype == DType::e4m3) {
    throw InputError("save_weights: FP8 weights cannot be read without their config; use save_model");
  }
  const bool has_config = options.source && detail::entry_exists(*options.source / detail::model_files::config);
  const ModelConfig config = has_config ? ModelConfig::read(*options.source) : ModelConfig::parse("{}", folder);
  detail::write_from_ranks(parameters, config, folder, options, {}, detail::WithConfig::no);
}

SaveSummary convert_model(const ParameterList& model, const ModelConfig& config, const std::filesystem::path& folder,
                          const SaveOptions& options, const FillParameters& fill) {
  const ParameterList parameters = detail::without_factors(model);
  Rank& rank = detail::rank_of(parameters);
  if (fill) return detail::write_from_ranks(parameters, config, folder, options, fill);
  if (!options.source) throw InputError("convert_model: there is neither a source nor a function that gives weights");
  const WeightTable table = detail::choose_table(parameters, config, options.table);
  const detail::ExportSource source(options.source, config, table);
  detail::RowsOfFiles rows(detail::locate_weights(parameters, source.catalog(), table, source.fp8()).sources);
  rank.barrier();  // The new files may replace the source, which every rank must have opened and checked by then.
  detail::ExportPlan plan =
      detail::plan_export(parameters, config, table, source, options, !detail::has_adapters(parameters));
  detail::MergedRows merged(rows, parameters, rank.device());
  return detail::PlanWriter(rank, rank.device(), plan, merged).write(folder, options, detail::WithConfig::yes);
}

void record_source(const ParameterList& model, const ModelConfig& config, const std::filesystem::path& source,
                   const std::filesystem::path& file, const std::optional<WeightTable>& table) {
  const ParameterList parameters = detail::without_factors(model);
  const WeightTable names = detail::choose_table(parameters, config, table);
  const detail::ExportSource files(source, config, names);
  const detail::TensorCatalog& catalog = files.catalog();
  const auto mapped = detail::map_tensors(files.with_repeats(parameters, names), names, {catalog});
  std::set<std::string> named, whole;
  for (const detail::MappedTensor& tensor : mapped) named.insert(tensor.name);
  for (const detail::CatalogEntry* entry : files.unused(mapped)) whole.insert(entry->name);

  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, entry] : catalog.entries()) {
    const std::string weight = named.contains(name) ? name : detail::weight_scaled_by(name).value_or(name);
    if (!named.contains(weight) && !whole.contains(weight)) continue;
    entries.push_back({name, {}, named.contains(name) ? Dims{0} : entry.shape, entry.type()});
  }
  std::vector<detail::TensorStack> stacks = detail::each_alone(entries);
  detail::sort_for_alignment(stacks);
  SafetensorsWriter writer(file, detail::entries_of(stacks));
  for (const detail::TensorStack& stack : stacks) {
    if (!named.contains(stack.entry.name))
      catalog.at(stack.entry.name).stream([&](auto bytes) { writer.append(bytes); });
  }
  writer.commit();
}

}  // namespace tessera
