#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "tessera/train/checkpoint.hpp"
#include "train/source/adapter_record.hpp"

namespace tessera::detail {

class PeftReader;

/// An adapter in a PEFT folder or in a checkpoint. Copies share the open files.
class StoredAdapter {
 public:
  /// Whether the folder stands for an adapter, and has no weights of a whole model.
  static bool is_at(const std::filesystem::path& folder);

  explicit StoredAdapter(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  /// Set if tessera wrote the folder.
  const std::optional<AdapterRecord>& record() const { return record_; }
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }
  /// The name of the model that it adapts. Empty if it names none.
  std::string base() const;
  /// Whether the folder has a tokenizer, or was trained on bytes. The base's tokenizer is then not used.
  bool has_own_text() const;

  /// Attaches factors without values.
  void attach(const ParameterList& model) const;
  /// Gives them their values. Every rank must call it.
  void load(const ParameterList& model) const;

 private:
  std::filesystem::path folder_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<AdapterRecord> record_;
  std::shared_ptr<const PeftReader> peft_;  ///< Null for a checkpoint.
  bool reads_bytes_;
};

}  // namespace tessera::detail
