#include "tessera/train/checkpoint.hpp"

#include <unistd.h>

#include <set>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/stored_codes.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/safetensors.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using detail::refuse;
using detail::StoredTensor;

/// `folder` without links, dots or a final slash, so that its last parts are the folders' own names.
fs::path resolved(const fs::path& folder) {
  std::error_code ignored;
  return fs::weakly_canonical(folder, ignored);
}

bool is_partial(const fs::path& folder) {
  const std::string name = resolved(folder).filename();
  return name.starts_with(detail::partial_prefix) && detail::step_named(name.substr(detail::partial_prefix.size()));
}

/// Runs `read`, and reports its `InputError` as damage, unless the file merely lacks read permission.
void read_stored(const fs::path& file, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    if (::access(file.c_str(), R_OK) != 0 && errno == EACCES) throw;
    throw DamagedCheckpoint(error.what());
  }
}

/// A stored piece that overlaps this rank's part of a parameter.
struct WantedPiece {
  std::string name;
  Box box;
  std::uint64_t checksum;
  detail::Value target;
};
using PiecesByShard = std::map<std::int64_t, std::vector<WantedPiece>>;

void copy_piece(const SafetensorsFile& shard, const WantedPiece& piece, std::vector<std::byte>& bytes) {
  const detail::Value& target = piece.target;
  const TensorInfo& stored = shard.at(piece.name);
  if (stored.dtype != target.dtype() || stored.shape != piece.box.extents) {
    refuse(shard.path(), "the piece '{}' has another type or shape than the manifest says", piece.name);
  }
  bytes.resize(stored.bytes);
  shard.read(piece.name, bytes);
  if (detail::checksum(bytes) != piece.checksum) {
    refuse(shard.path(), "the piece '{}' does not match its checksum", piece.name);
  }
  const Array whole = target.device().empty(target.dtype(), stored.shape);
  target.device().write(bytes, whole);
  const Box part = target.form().box();
  const Box common = intersect(part, piece.box);
  target.device().run(detail::kernels::Copy{whole.view().part(detail::relative_to(piece.box, common)),
                                            target.local().view().part(detail::relative_to(part, common))});
}

/// Goes shard by shard, so that one file is open at a time however many ranks wrote.
void read_pieces(const fs::path& folder, const PiecesByShard& by_shard) {
  std::vector<std::byte> bytes;
  for (const auto& entry : by_shard) {
    const fs::path file = folder / detail::shard_name(entry.first);
    read_stored(file, [&] {
      const SafetensorsFile shard(file);
      for (const WantedPiece& piece : entry.second) copy_piece(shard, piece, bytes);
    });
  }
}

/// An array for this rank's shard of a tensor, which `read_pieces` will fill.
detail::Value to_be_read(const detail::Manifest& manifest, const std::string& name, const detail::Form& form,
                         PiecesByShard& by_shard) {
  const auto found = manifest.tensors.find(name);
  if (found == manifest.tensors.end() || found->second.grid.shape() != sizes(form.shape)) {
    throw DamagedCheckpoint(
        fmt::format("the checkpoint has no tensor '{}' of the shape {}", name, to_string(sizes(form.shape))));
  }
  const StoredTensor& tensor = found->second;
  detail::Value target(form, form.empty(tensor.dtype));
  for (const std::int64_t piece : tensor.grid.overlapping(form.box())) {
    by_shard[tensor.shards[piece]].push_back(
        {detail::piece_name(name, piece), tensor.grid.box(piece), tensor.checksums[piece], target});
  }
  return target;
}

}  // namespace

CheckpointValues& CheckpointValues::set(const std::string& name, Value value) {
  values_.insert_or_assign(name, std::move(value));
  return *this;
}

template <class T>
const T& CheckpointValues::get(std::string_view name) const {
  constexpr const char* type_names[] = {"an integer", "a number", "a text"};
  const auto found = values_.find(name);
  if (found == values_.end()) throw InputError(fmt::format("the checkpoint has no value '{}'", name));
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  throw InputError(fmt::format("the checkpoint's value '{}' is {}, not {}", name, type_names[found->second.index()],
                               type_names[Value(T{}).index()]));
}

template const std::int64_t& CheckpointValues::get(std::string_view) const;
template const double& CheckpointValues::get(std::string_view) const;
template const std::string& CheckpointValues::get(std::string_view) const;

bool Checkpoint::is_at(const fs::path& folder) {
  const fs::path real = resolved(folder);
  const bool named_so = detail::step_named(real.filename().string()) && real.parent_path().filename() == "checkpoints";
  // An exported model may have been given such a name, or lie beside some other manifest.
  const bool exported = detail::entry_exists(folder / detail::model_files::weights) ||
                        detail::entry_exists(folder / detail::model_files::weight_index);
  return is_partial(folder) || detail::entry_exists(folder / detail::shard_name(0)) ||
         (!exported && (named_so || detail::entry_exists(folder / detail::manifest_name)));
}

Checkpoint::Checkpoint(const fs::path& folder) : path_(folder) {
  const fs::path file = folder / detail::manifest_name;
  if (!detail::entry_exists(folder)) refuse(folder, "there is no such checkpoint");
  if (is_partial(folder)) {
    throw DamagedCheckpoint(folder.string() + ": is a partial checkpoint, from a save that did not finish");
  }
  if (!detail::entry_exists(file)) {
    throw DamagedCheckpoint(
        fmt::format("{}: is a partial checkpoint, without {}", folder.string(), detail::manifest_name));
  }
  detail::SharedBytes text;
  read_stored(file, [&] { text = detail::InputFile(file).map(); });
  manifest_ = std::make_shared<detail::Manifest>(detail::Manifest::parse(text.bytes, file));
  for (const auto& entry : manifest_->file_checksums) {
    const fs::path added = folder / entry.first;
    read_stored(added, [&] {
      if (detail::checksum_of_file(added) != entry.second) refuse(added, "does not match its checksum");
    });
  }
}

std::int64_t Checkpoint::step() const { return manifest_->step; }
const CheckpointValues& Checkpoint::values() const { return manifest_->values; }

bool Checkpoint::contains(std::string_view group, std::string_view parameter) const {
  return manifest_->tensors.contains(detail::tensor_name(group, parameter));
}

std::vector<std::string> Checkpoint::load(std::string_view group, const ParameterList& parameters) const {
  const std::string prefix = detail::tensor_name(group, "");
  std::set<std::string> unused;
  for (const auto& [name, tensor] : manifest_->tensors) {
    if (name.starts_with(prefix)) unused.insert(name.substr(prefix.size()));
  }
  for (const NamedParameter& entry : parameters) {
    if (!contains(group, entry.path)) refuse(path_, "the group '{}' has no parameter '{}'", group, entry.path);
    const Dims stored = manifest_->tensors.at(prefix + entry.path).grid.shape();
    const Dims wanted = sizes(entry.parameter.shape());
    if (stored != wanted) {
      refuse(path_, "'{}' was saved with the shape {}, and now has {}", entry.path, to_string(stored),
             to_string(wanted));
    }
    unused.erase(entry.path);
  }

  const auto fill = [&] {
    PiecesByShard by_shard;
    for (const NamedParameter& entry : parameters) {
      if (!entry.parameter.is_on_this_stage()) continue;
      const std::string name = prefix + entry.path;
      const auto room = [&](const std::string& tensor, const detail::Form& form) {
        return to_be_read(*manifest_, tensor, form, by_shard);
      };
      // The old values go now, so that a rank never holds its parameters twice.
      detail::ParameterState& state = entry.parameter.state();
      if (const std::optional<detail::StoredTiling>& stored = manifest_->tensors.at(name).tiling) {
        const detail::Tiling tiling = detail::tiling_in_order(state.form.layout.names(), stored->first_row_dim,
                                                              stored->first_column_dim, stored->block);
        state.set_codes(
            {room(name, state.form), room(detail::scales_name(name), scales_form(state.form, tiling)), tiling});
      } else {
        state.set_master(room(name, state.master_form()));
      }
    }
    read_pieces(path_, by_shard);
  };
  if (parameters.size() > 0) detail::together(parameters.begin()->parameter.rank(), fill);
  return {unused.begin(), unused.end()};
}

}  // namespace tessera
