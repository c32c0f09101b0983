#include "train/trainer/run_adapter.hpp"

#include <algorithm>

#include "adapters/targets.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/refuse.hpp"
#include "train/source/source_state.hpp"

namespace tessera::detail {
namespace {

LoraOptions lora_options(const TrainSettings& settings) {
  return {.rank = settings.lora_rank.value_or(LoraOptions().rank),
          .alpha = settings.lora_alpha.find(),
          .targets = *settings.lora_targets,
          .dropout = settings.lora_dropout.value_or(0),
          .seed = *settings.seed};
}

/// An option that is left out may have any value.
bool fits_options(const AdapterSites& sites, const TrainSettings& settings) {
  const std::vector<AdapterSpec> present = sites.specs();
  const auto fits = [&](const AdapterSpec& spec) {
    return spec.rank == settings.lora_rank.value_or(spec.rank) &&
           spec.alpha == settings.lora_alpha.value_or(spec.alpha);
  };
  const auto site_of = [&](const AdapterSpec& spec) { return sites.find(spec.module); };
  return std::ranges::all_of(present, fits) &&
         (settings.lora_targets->empty() ||
          std::ranges::equal(present, specs_for(sites, lora_options(settings)), {}, site_of, site_of));
}

}  // namespace

bool describes_adapter(const TrainSettings& settings) {
  return settings.lora_rank.has_value() || settings.lora_alpha.has_value() || settings.lora_dropout.has_value() ||
         !settings.lora_targets->empty();
}

void add_adapter(const LanguageModel& model, const ModelSource& source, const TrainSettings& settings) {
  if (!describes_adapter(settings)) return;
  const std::optional<StoredAdapter>& stored = SourceState::of(source).place.adapter;
  if (!stored) {
    add_lora(model, lora_options(settings));
    return;
  }
  if (!fits_options(AdapterSites(model), settings)) {
    refuse(stored->folder(),
           "is being trained on, and the --lora options describe another adapter. Leave them out, "
           "or merge this one with convert and start a new one.");
  }
  for (const NamedParameter& entry : ParameterList(model)) {
    if (std::optional<Adapter>& adapter = entry.parameter.state().adapter)
      adapter->spec.dropout = settings.lora_dropout.value_or(adapter->spec.dropout);
  }
}

std::vector<std::string> adapter_notes(const LanguageModel& model, const ModelSource& source,
                                       const TrainSettings& settings) {
  const SourceState& state = SourceState::of(source);
  const std::vector<AdapterSpec> specs = AdapterSites(model).specs();
  std::vector<std::string> notes;
  if (state.place.adapter && *settings.objective == "dpo" && !*settings.resume)
    notes.emplace_back(
        "DPO's reference is the base without the adapter. To include the adapter, merge it with convert first");
  if (settings.out->empty()) return notes;
  if (state.checkpoint) {
    notes.push_back(
        fmt::format("the adapter's base is the checkpoint {}, which PEFT cannot read and its run may remove. "
                    "Convert it, to keep the base",
                    state.checkpoint->path().string()));
  }
  if (!state.place.overrides(state.settings).empty())
    notes.emplace_back("PEFT will load the adapter's base without --set");
  if (state.config.contains(ModelConfig::text_section) &&
      specs[0].module.find("language_model.") == std::string::npos) {
    notes.emplace_back(
        "PEFT applies this adapter to AutoModelForCausalLM only. For the multimodal class or vLLM, convert it "
        "with --no-merge --names multimodal");
  }
  return notes;
}

void continue_adapter(const Checkpoint& checkpoint, TrainSettings& settings) {
  if (StoredAdapter::is_at(checkpoint.path())) {
    std::error_code ignored;
    const bool is_model = std::filesystem::equivalent(*settings.model, checkpoint.path(), ignored);
    settings.adapter.assume(is_model ? std::string() : checkpoint.path().string());
  } else if (describes_adapter(settings) || !settings.adapter->empty()) {
    throw InputError(
        fmt::format("cannot resume from {} with an adapter, since that run trains the whole model. Give "
                    "it as --model, and choose another --out.",
                    checkpoint.path().string()));
  }
}

void require_only_adapter_trained(const TrainSettings& settings) {
  for (const Setting<double>* setting : {&settings.router_bias_rate, &settings.mtp_weight}) {
    if (setting->given() && **setting > 0)
      throw InputError(fmt::format("{} would change what an adapter leaves frozen", setting->info().name));
  }
}

}  // namespace tessera::detail
