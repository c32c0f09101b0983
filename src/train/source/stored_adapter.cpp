#include "train/source/stored_adapter.hpp"

#include "adapters/peft_reader.hpp"
#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "runtime/refuse.hpp"
#include "tessera/train/lora.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/source_state.hpp"

namespace tessera::detail {

bool StoredAdapter::is_at(const std::filesystem::path& folder) {
  const auto has = [&](const char* name) { return entry_exists(folder / name); };
  if (Checkpoint::is_at(folder)) return has(model_files::adapter_record);
  return (has(model_files::adapter_config) || has(model_files::adapter_weights)) && !has(model_files::weights) &&
         !has(model_files::weight_index);
}

StoredAdapter::StoredAdapter(const std::filesystem::path& folder)
    : folder_(folder),
      checkpoint_(Checkpoint::is_at(folder) ? std::optional(Checkpoint(folder)) : std::nullopt),
      record_(AdapterRecord::read(folder)),
      peft_(checkpoint_ ? nullptr : std::make_shared<PeftReader>(folder)),
      reads_bytes_(record_ && facts_of(folder).reads_bytes) {
  if (checkpoint_ && !record_) refuse(folder, "is a checkpoint of a whole model, not of an adapter");
}

// PEFT's file comes first, since that is the one which people edit when the base moves.
std::string StoredAdapter::base() const { return peft_ ? peft_->config().base_model() : record_.value().base; }

bool StoredAdapter::has_own_text() const {
  return entry_exists(folder_ / model_files::tokenizer) || entry_exists(folder_ / model_files::sentencepiece) ||
         reads_bytes_;
}

void StoredAdapter::attach(const ParameterList& model) const {
  const AdapterSites sites(model);
  sites.attach(peft_ ? peft_->specs(sites) : record_.value().modules);
}

void StoredAdapter::load(const ParameterList& model) const {
  if (peft_) return peft_->load(AdapterSites(model));
  std::vector<NamedParameter> stored;  // The model may have got further adapters since.
  for (const NamedParameter& entry : adapter_parameters(model)) {
    if (checkpoint_.value().contains(model_group, entry.path)) stored.push_back(entry);
  }
  checkpoint_.value().load(model_group, stored);
}

}  // namespace tessera::detail
