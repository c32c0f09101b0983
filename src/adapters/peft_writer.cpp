// Writes a model's adapters as a PEFT folder.

#include "adapters/peft_writer.hpp"

#include <algorithm>
#include <set>

#include "adapters/peft_reader.hpp"
#include "formats/companion_files.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/weight_files.hpp"
#include "formats/weights/merged_rows.hpp"
#include "nn/adapted.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/refuse.hpp"
#include "train/checkpoint/agreement.hpp"

namespace tessera {
namespace detail {
namespace {

/// The ends of a dotted name, the shortest first.
std::vector<std::string> endings_of(const std::string& name) {
  std::vector<std::string> endings;
  for (std::size_t at = name.size(); at-- > 0;) {
    if (at == 0 || name[at - 1] == '.') endings.push_back(name.substr(at));
  }
  return endings;
}

/// The shortest ends of the `chosen` names that match none of the `others`, as PEFT matches a list of targets.
std::vector<std::string> exact_targets(const std::vector<std::string>& chosen, const std::vector<std::string>& others) {
  std::set<std::string> blocked, targets;
  for (const std::string& name : others) std::ranges::copy(endings_of(name), std::inserter(blocked, blocked.end()));
  for (const std::string& name : chosen) {
    const std::vector<std::string> endings = endings_of(name);
    const auto free = std::ranges::find_if(endings, [&](const std::string& end) { return !blocked.contains(end); });
    targets.insert(free != endings.end() ? *free : name);
  }
  return {targets.begin(), targets.end()};
}

std::string as_pattern(const std::string& name) {
  std::string pattern;
  for (const char c : name) (pattern += c == '.' ? "\\" : "") += c;
  return pattern;
}

class PeftWriter {
 public:
  PeftWriter(const ParameterList& model, const AdapterSaveOptions& options) : sites_(model), options_(options) {
    const bool has_parts = std::ranges::any_of(sites_.all(), [&](const AdapterSite& site) {
      return site.kind == AdapterSite::Kind::projection && sites_.adapter_of(site) != nullptr;
    });
    if (has_parts && options.stack_experts.value_or(false))
      throw InputError("this adapter has an A for each projection of an expert, so its experts cannot be stacked");
    stacks_ = options.stack_experts.value_or(!has_parts);
    for (const AdapterSite& site : sites_.all()) {
      if (is_written(site)) written_.push_back(&site);
    }
    const bool has_experts = std::ranges::any_of(written_, &AdapterSite::has_experts);
    if (has_experts && !stacks_ && sites_.stacks_experts() && options.multimodal_names.value_or(false))
      throw InputError("PEFT would ignore separate experts in this model's multimodal class. Write them stacked.");
  }

  /// Every rank must call it. Only the first has a `stage`.
  void write(Rank& rank, const std::optional<std::filesystem::path>& stage) const {
    std::optional<SafetensorsWriter> file;
    if (stage)
      file.emplace(*stage / model_files::adapter_weights, entries(),
                   std::map<std::string, std::string>{{"format", "pt"}});
    Device& device = rank.device();
    const auto append = [&](std::span<const float> values) {
      const Array converted = device.convert(device.upload<float>(values, {std::ssize(values)}), options_.dtype);
      std::vector<std::byte> bytes(converted.bytes());
      device.read(converted, bytes);
      file->append(bytes);
    };
    for (const AdapterSite* site : written_) {
      const std::vector<float> a = on_first_rank(adapter_at(*site).a), b = rows_of_b(*site);
      if (!file) continue;
      append(a);
      append(is_stacked(*site) ? with_columns_in_turns(b, *site) : b);
    }
    if (!file) return;
    file->commit();
    write_file(*stage / model_files::adapter_config, peft_config_text(targets(), options_.base_model));
  }

 private:
  const Adapter& adapter_at(const AdapterSite& site) const { return sites_.adapter(site.parameters[0]).value(); }
  bool is_stacked(const AdapterSite& site) const { return stacks_ && site.has_experts(); }

  /// Written apart, each projection repeats the A that it shares.
  bool is_written(const AdapterSite& site) const {
    if (!site.has_experts() || stacks_) return sites_.adapter_of(site) != nullptr;
    return site.parameters.size() == 1 && sites_.adapter(site.parameters[0]);
  }

  /// The site's name, with the prefix that is asked for, or that its adapter was read with.
  std::string name_of(const AdapterSite& site) const {
    std::string module = adapter_at(site).spec.module;
    if (options_.multimodal_names) module = sites_.plain_name(module);
    if (options_.multimodal_names.value_or(false)) module = AdapterSites::multimodal_name(module);
    if (!site.has_experts()) return module;
    const std::string own = stacks_ ? site.name : module_path(sites_.parameter(site.parameters[0]).path);
    return module.substr(0, module.rfind('.') + 1) + own.substr(own.rfind('.') + 1);
  }

  /// The modules that hold the site's pairs of tensors.
  std::vector<std::string> modules_of(const AdapterSite& site) const {
    const std::string name = name_of(site);
    if (!site.has_experts()) return {name};
    const std::size_t leaf = std::min(name.rfind('.'), name.size());
    std::vector<std::string> modules(stacks_ ? 1 : site.experts, name.substr(0, leaf));
    for (std::size_t i = 0; !stacks_ && i < modules.size(); ++i)
      modules[i] += fmt::format(".{}{}", i, name.substr(leaf));
    for (const AdapterSite* later : written_) {
      if (later > &site && is_stacked(*later) && name_of(*later).starts_with(name.substr(0, leaf + 1)))
        modules[0] += peft_wrapper;
    }
    return modules;
  }

  std::vector<SafetensorsWriter::Entry> entries() const {
    std::vector<SafetensorsWriter::Entry> all;
    for (const AdapterSite* site : written_) {
      const std::int64_t rank = adapter_at(*site).spec.rank * (stacks_ ? site->experts : 1);
      const std::vector<std::string> modules = modules_of(*site);
      for (const auto& [factor, shape] : {std::pair{'A', Dims{rank, site->in}}, {'B', Dims{site->out, rank}}}) {
        for (const std::string& module : modules)
          all.push_back({fmt::format("{}{}.lora_{}.weight", peft_prefix, module, factor), options_.dtype, shape});
      }
    }
    return all;
  }

  /// [experts, out, rank] on the first rank.
  std::vector<float> rows_of_b(const AdapterSite& site) const {
    std::map<std::size_t, std::vector<float>> parts;
    for (const std::size_t index : site.parameters) parts[index] = on_first_rank(sites_.adapter(index).value().b);
    if (parts.begin()->second.empty()) return {};
    const std::int64_t rank = adapter_at(site).spec.rank;
    std::vector<float> rows;
    for (const RowRun& run : site.runs)
      std::copy_n(parts[run.parameter].begin() + run.first * rank, run.count * rank, std::back_inserter(rows));
    return rows;
  }

  /// From [experts, out, rank] to [out, rank, experts].
  static std::vector<float> with_columns_in_turns(const std::vector<float>& b, const AdapterSite& site) {
    std::vector<float> turned(b.size());
    const std::int64_t each = std::ssize(b) / site.experts;
    for (std::int64_t i = 0; i < std::ssize(b); ++i) turned[i % each * site.experts + i / each] = b[i];
    return turned;
  }

  /// PEFT stacks separate experts as it loads them, with their ranks added up. For a family that it has never known
  /// otherwise, it does that only if the config names the stacks.
  void name_stacks(std::vector<std::string>& parameters, std::vector<std::string>& others,
                   std::vector<AdapterSpec>& specs) const {
    for (const AdapterSite& site : sites_.all()) {
      if (site.kind != AdapterSite::Kind::stacked || !sites_.adapter(site.parameters[0])) continue;
      const std::string part = name_of(site),
                        name = part.substr(0, part.rfind('.')) + site.name.substr(site.name.rfind('.'));
      std::erase_if(others, [&](const std::string& other) { return sites_.plain_name(other) == site.name; });
      parameters.push_back(name);
      const AdapterSpec& own = adapter_at(site).spec;
      const std::int64_t rank = own.rank * std::ssize(site.parameters);
      specs.push_back({as_pattern(name), rank, own.scale() * static_cast<double>(rank)});
    }
  }

  PeftTargets targets() const {
    std::vector<std::string> modules, parameters, other_modules, other_parameters;
    PeftTargets found;
    for (const AdapterSite& site : sites_.all()) {
      const bool is_router = site.kind == AdapterSite::Kind::router, is_own = is_written(site);
      const bool is_bare = is_router || is_stacked(site);
      const std::string name = (is_own ? name_of(site) : site.name) + (is_router ? ".weight" : "");
      (is_own && is_bare ? parameters : other_parameters).push_back(name);
      // PEFT takes a module's target that also fits the experts for one of transformers 4, and doubles their rank.
      (is_own && !is_bare ? modules : other_modules).push_back(name);
      if (!is_own) continue;
      AdapterSpec& spec = found.specs.emplace_back(adapter_at(site).spec);
      spec.module = as_pattern(name);
      found.fan_in_fan_out |= site.is_transposed;
      found.excludes_vision |= sites_.is_multimodal() && name != site.name;
      if (!site.has_experts() || stacks_) continue;
      spec.module.insert(std::min(spec.module.rfind("\\."), spec.module.size()), R"(\.\d+)");
      found.allows_rank_stabilized = false;  // When PEFT stacks these experts, it would change their scale.
    }
    if (!stacks_ && sites_.stacks_experts()) name_stacks(parameters, other_parameters, found.specs);
    // Any parameter of the model could be meant, so the shortest ends are ruled out.
    for (const std::string& name : parameters) other_parameters.push_back(endings_of(name)[0]);
    found.modules = exact_targets(modules, other_modules);
    found.parameters = exact_targets(parameters, other_parameters);
    return found;
  }

  AdapterSites sites_;
  const AdapterSaveOptions& options_;
  bool stacks_ = true;
  std::vector<const AdapterSite*> written_;
};

void require_room_for_adapter(const std::filesystem::path& folder) {
  const auto is_of_model = [](const std::string& name) { return is_weight_file(name) && !is_adapter_file(name); };
  if (is_folder(folder) && std::ranges::any_of(list_folder(folder), is_of_model))
    refuse(folder, "holds a whole model, which an adapter would replace. Choose another folder.");
}

}  // namespace

void require_whole_adapter(const ParameterList& model, DType dtype) {
  if (!has_adapters(model)) throw InputError("the model has no adapter to save");
  if (!is_weight_type(dtype))
    throw InputError("an adapter is saved as float32, bfloat16 or float16. For an FP8 model, merge it with convert.");
  for (const NamedParameter& entry : without_factors(model)) {
    if (entry.parameter.trainable())
      refuse(entry.path,
             "is trained beside the adapter, whose folder cannot hold it. Freeze it, or save the merged model.");
  }
}

}  // namespace detail

void save_adapter(const ParameterList& model, const std::filesystem::path& folder, const AdapterSaveOptions& options) {
  detail::require_whole_adapter(model, options.dtype);
  const detail::PeftWriter writer(model, options);
  Rank& rank = model.begin()->parameter.rank();
  std::optional<detail::FolderChange> change;
  detail::together(rank, [&] {
    if (!rank.is_first()) return;
    if (!options.replace_model) detail::require_room_for_adapter(folder);
    change.emplace(folder);
  });
  writer.write(rank, change ? std::optional(change->stage()) : std::nullopt);
  detail::together(rank, [&] {
    if (!change) return;
    if (options.add_files) options.add_files(change->stage());
    change->commit(options.add_files || options.replace_model ? detail::is_model_file : detail::is_weight_file);
    change.reset();
  });
}

}  // namespace tessera
