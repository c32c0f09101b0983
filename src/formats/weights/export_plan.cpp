#include "formats/weights/export_plan.hpp"

#include <algorithm>
#include <set>

#include "formats/config_values.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/stacked_names.hpp"
#include "formats/weights/weight_source.hpp"
#include "formats/yarn_config.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::int64_t usual_fp8_block = 128;

std::optional<std::int64_t> layer_count(const ModelConfig& config, const WeightTable& table) {
  return config.text_settings().find<std::int64_t>(table.layers_key);
}

/// "model.layers." for "model.layers.3.".
std::string list_of_layer(const std::string& layer) { return layer.substr(0, layer.rfind('.', layer.size() - 2) + 1); }

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

void check_save_options(const SaveOptions& options) {
  if (!is_weight_type(options.dtype) && options.dtype != DType::e4m3) {
    throw InputError(
        fmt::format("weights are saved as float32, bfloat16, float16 or e4m3, not as {}", to_string(options.dtype)));
  }
  if (!options.fp8_block) return;
  if (options.dtype != DType::e4m3) throw InputError("a block size is for FP8 weights, and these are not");
  if (*options.fp8_block < 1 || *options.fp8_block > max_width) {
    throw InputError(fmt::format("the side of an FP8 block is from 1 to {}, not {}", max_width, *options.fp8_block));
  }
}

std::optional<std::string> beyond_transformers(const PlannedTensor& tensor, const std::string& method) {
  const auto& [name, type, shape, block, height, width] = tensor.scales.value();
  const auto is_partial = [](std::int64_t extent, std::int64_t side) { return extent > side && extent % side > 0; };
  if (is_partial(height, block.rows) || is_partial(width, block.columns)) {
    return fmt::format("'{}' has partial FP8 blocks", tensor.entry.name);
  }
  if (tensor.entry.shape.size() > 2) return fmt::format("'{}' is a stack of FP8 matrices", tensor.entry.name);
  if (method == "fp8" && !name.ends_with("_inv"))
    return fmt::format("the scales of an 'fp8' config are named '{}'", name);
  return std::nullopt;
}

class ExportPlanner {
 public:
  ExportPlanner(const ParameterList& parameters, const WeightTable& table, const ExportSource& source,
                const SaveOptions& options, bool unchanged)
      : parameters_(parameters),
        source_(source),
        options_(options),
        unchanged_(unchanged),
        fp8_(options.dtype == DType::e4m3),
        stored_(map_tensors(parameters, table, {source.catalog()})) {
    const auto from_config = source.fp8() && source.fp8()->method == "fp8" ? source.fp8()->block : std::nullopt;
    const std::int64_t side = options.fp8_block.value_or(usual_fp8_block);
    new_scales_ = {.name = "weight_scale_inv", .type = "F32", .block = {side, side}};
    if (from_config && !options.fp8_block) new_scales_.block = *from_config;
    for (const MappedTensor& tensor : stored_) {
      const CatalogEntry* entry = source.catalog().find(tensor.name);
      if (entry == nullptr) continue;
      source_is_narrow_ |= entry->stored->dtype != DType::float32;
      if (!entry->is_fp8()) continue;
      source_is_fp8_ = true;
      if (keeps_scheme_ || options.fp8_block || !source.fp8() || !source.fp8()->is_standard) continue;
      keeps_scheme_ = true;
      new_scales_ = find_scales(source.catalog(), *entry, tensor.shape, source.fp8());
    }
    // FP8 releases have a tensor for each expert, and transformers drops the scales of stacked ones.
    const bool separates = !options.stack_experts && fp8_ && !source_is_fp8_;
    mapped_ = map_tensors(parameters, table, {source.catalog(), separates ? false : options.stack_experts});
  }

  ExportPlan plan(const ModelConfig& config) const {
    ExportPlan plan{{}, config, keeps_scheme_ && source_.fp8()->powers_of_two};
    for (const MappedTensor& tensor : mapped_) plan.tensors.push_back(of_parameters(tensor));
    for (const CatalogEntry* entry : source_.unused(stored_)) {
      if (is_activation_scale(entry->name) && source_.fp8() && !(fp8_ && keeps_scheme_)) continue;
      plan.tensors.push_back(carried_over(*entry));
      ++plan.summary.carried_tensors;
    }
    plan.from_fp8 = source_is_fp8_;
    plan.must_keep_codes = keeps_scheme_ && unchanged_;
    for (const PlannedTensor& tensor : plan.tensors) {
      if (!tensor.scales) continue;
      ++plan.summary.fp8_tensors;
      if (!plan.summary.beyond_transformers)
        plan.summary.beyond_transformers = beyond_transformers(tensor, keeps_scheme_ ? source_.fp8()->method : "fp8");
    }
    if (fp8_ && plan.summary.fp8_tensors == 0 && std::ranges::any_of(mapped_, &MappedTensor::transposed)) {
      throw InputError(
          "this model's files hold its matrices transposed, and those are never stored as FP8. Save it as bfloat16.");
    }
    describe(plan);
    return plan;
  }

 private:
  /// `stored` is the source's tensor of this name, if it has one.
  ScaleTensor scales_for(const std::string& name, const Dims& shape, const CatalogEntry* stored) const {
    if (!keeps_scheme_ || stored == nullptr) return scales_like(new_scales_, name, shape);
    return find_scales(source_.catalog(), *stored, shape, source_.fp8());
  }

  DType plain_type(const MappedTensor& tensor, const CatalogEntry* stored) const {
    const std::optional<DType> before = stored != nullptr ? stored->stored->dtype : std::nullopt;
    const bool may_stay = fp8_ && before && is_weight_type(*before);
    if (may_stay && unchanged_) return *before;
    const AnyParameter& parameter = (parameters_.begin() + std::ptrdiff_t(tensor.runs[0].parameter))->parameter;
    // State, and vectors that a narrow source keeps in float32, change in steps too small for a narrow type.
    const bool kept_wide = before == DType::float32 && source_is_narrow_ && tensor.shape.size() < 2;
    if (kept_wide || parameter.options().kind == ParameterKind::state) return DType::float32;
    return may_stay ? *before : fp8_ ? DType::bfloat16 : options_.dtype;
  }

  PlannedTensor of_parameters(const MappedTensor& tensor) const {
    const CatalogEntry* stored = source_.catalog().find(tensor.name);
    PlannedTensor planned{{tensor.name, DType::e4m3, tensor.shape}, tensor.width, std::nullopt, tensor.runs};
    planned.transposed = tensor.transposed;
    if (fp8_ && !tensor.transposed && (source_is_fp8_ && stored != nullptr ? stored->is_fp8() : tensor.quantizable)) {
      planned.scales = scales_for(tensor.name, tensor.shape, stored);
      planned.trained_from_fp8 = source_is_fp8_ && !unchanged_;
    } else {
      planned.entry.dtype = plain_type(tensor, stored);
    }
    return planned;
  }

  PlannedTensor carried_over(const CatalogEntry& entry) const {
    if (!entry.is_fp8()) return {.entry = {entry.name, {}, entry.shape, entry.type()}, .copied = &entry};
    const std::int64_t width = entry.shape.empty() ? 1 : entry.shape.back();
    return {.entry = {entry.name, options_.dtype, entry.shape},
            .width = width,
            .scales = fp8_ && entry.shape.size() > 1 ? std::optional(scales_for(entry.name, entry.shape, &entry))
                                                     : std::nullopt,
            .carried = FileWeight(source_.catalog(), entry.name, entry.shape, width, source_.fp8())};
  }

  std::set<std::string> unquantized_modules(const ExportPlan& plan) const {
    std::set<std::string> modules;
    // A tied head has no tensor, but is a linear layer all the same.
    for (const NamedParameter& entry : parameters_) {
      for (const std::string& alias : entry.aliases) modules.insert(module_of(alias));
    }
    for (const PlannedTensor& tensor : plan.tensors) {
      const std::string& name = tensor.entry.name;
      const bool is_weight = ends_in(name, "weight") || name.ends_with("_proj");
      if (tensor.scales) {
        modules.erase(module_of(name));
      } else if (is_weight && tensor.entry.shape.size() > 1) {
        modules.insert(module_of(name));
      }
    }
    return modules;
  }

  void describe(ExportPlan& plan) const {
    spell_out_yarn_amplitude(plan.config);
    if (!fp8_ || source_.catalog().entries().empty()) plan.config.set_dtype(fp8_ ? DType::bfloat16 : options_.dtype);
    if (plan.summary.fp8_tensors == 0) return erase_quantization_config(plan.config);
    if (!keeps_scheme_) set_fp8_config(plan.config, new_scales_.block);
    list_unquantized(plan.config, unquantized_modules(plan));
  }

  const ParameterList& parameters_;
  const ExportSource& source_;
  const SaveOptions& options_;
  bool unchanged_, fp8_;
  std::vector<MappedTensor> mapped_;
  std::vector<MappedTensor> stored_;  ///< The same parameters as the source has them.
  bool source_is_narrow_ = false, source_is_fp8_ = false;
  bool keeps_scheme_ = false;  ///< FP8 tensors get the source's kind of scales, so its `quantization_config` holds.
  ScaleTensor new_scales_;     ///< The kind of scales for a tensor that has none in the source.
};

}  // namespace

ExportSource::ExportSource(const std::optional<std::filesystem::path>& path, const ModelConfig& config,
                           const WeightTable& table)
    : catalog_(path ? TensorCatalog(*path) : TensorCatalog()), fp8_(read_fp8_config(config)), ignored_(table.ignored) {
  if (!path) return;
  const std::filesystem::path beside = (is_folder(*path) ? *path : path->parent_path()) / model_files::config;
  trimmed_ = entry_exists(beside) && layer_count(ModelConfig::read(beside), table) != layer_count(config, table);
}

std::vector<const CatalogEntry*> ExportSource::unused(const std::vector<MappedTensor>& mapped) const {
  std::vector<const CatalogEntry*> entries = unmapped(mapped);
  // A record of a source has the weights that were in use as empty tensors.
  std::erase_if(entries, [](const CatalogEntry* entry) { return entry->bytes() == 0; });
  return entries;
}

std::vector<const CatalogEntry*> ExportSource::unmapped(const std::vector<MappedTensor>& mapped) const {
  std::set<std::string> used, lists;
  for (const MappedTensor& tensor : mapped) used.insert(tensor.name);
  const std::set<std::string> layers = layers_of(used);
  for (const std::string& layer : layers) lists.insert(list_of_layer(layer));
  std::vector<const CatalogEntry*> entries;
  for (const auto& [name, entry] : catalog_.entries()) {
    if (used.contains(name) || weight_scaled_by(name) || ends_in_any(name, ignored_)) continue;
    const std::string layer = layer_of(name);
    const bool has_place = layers.contains(layer) ? may_go_unused(name, fp8_.has_value())
                                                  : !trimmed_ || layer.empty() || !lists.contains(list_of_layer(layer));
    if (has_place) entries.push_back(&entry);
  }
  return entries;
}

ParameterList ExportSource::with_repeats(const ParameterList& parameters, const WeightTable& table) const {
  std::vector<NamedParameter> list(parameters.begin(), parameters.end());
  if (table.repeated.empty()) return list;
  for (const CatalogEntry* entry : unmapped(map_tensors(parameters, table, {catalog_}))) {
    for (const RepeatedTensor& repeated : table.repeated) {
      if (!ends_in(entry->name, repeated.name)) continue;
      const auto original = std::ranges::find(list, repeated.parameter, &NamedParameter::path);
      if (original != list.end()) original->aliases.push_back(entry->name);
    }
  }
  return list;
}

ExportPlan plan_export(const ParameterList& parameters, const ModelConfig& config, const WeightTable& table,
                       const ExportSource& source, const SaveOptions& options, bool unchanged) {
  check_save_options(options);
  ExportPlan plan = ExportPlanner(parameters, table, source, options, unchanged).plan(config);
  if (!table.exported_type.empty()) plan.config.set("model_type", table.exported_type);
  return plan;
}

}  // namespace tessera::detail
