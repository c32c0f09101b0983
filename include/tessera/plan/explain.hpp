#pragma once
// What an operation does with layouts, found by asking its rule and then running it on a rank without values.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tessera/layout/layout.hpp"
#include "tessera/runtime/communicator.hpp"
#include "tessera/tensor/layout_error.hpp"

namespace tessera {

/// An operation on operands that are known only by their layouts.
struct LayoutQuestion {
  /// add, sub, mul, div, exp, einsum, sum, max, transpose, split, merge, concatenate, reshard or layout.
  std::string operation;
  std::vector<Layout> operands{};               ///< One or two.
  std::optional<Layout> to{};                   ///< The result's layout, for reshard, einsum and sum.
  std::map<std::string, Names> lists{};         ///< Whichever of out, over, whole, parts and dim the operation takes.
  std::map<std::string, std::int64_t> sizes{};  ///< Extents by dimension. The others get one that fits the mesh.

  /// Adds one of `lists`, from names with spaces or commas between them.
  void set_list(const std::string& key, std::string names);
  /// Adds one of `sizes`, from a text such as "embed=8".
  void set_size(const std::string& assignment);
  /// Throws `InputError` if the operation would pass over one of the arguments.
  void require_only_used_arguments() const;
};

/// What the operation gives, and what it sends.
struct LayoutAnswer {
  Layout out;                       ///< The result's layout.
  std::vector<Layout> gradients{};  ///< The layout of each operand's gradient.
  std::vector<Traffic> forward{};   ///< The collectives of the operation.
  std::vector<Traffic> backward{};  ///< The collectives of its gradient.
};

/// Without a mesh, each axis that the question names has size 2. Throws `LayoutError` if explicit mode refuses the
/// operation, and `InputError` if the question is incomplete.
LayoutAnswer explain(const LayoutQuestion& question, const std::optional<Mesh>& mesh = {});

/// Explains each question of a JSON Lines file, whose rows have `op`, `in` and `args`. A refusal is an answer too, and
/// the next row follows it.
void explain_rows(const std::filesystem::path& file, const std::optional<Mesh>& mesh,
                  const std::function<void(const LayoutQuestion&, const LayoutAnswer&)>& on_answer,
                  const std::function<void(const LayoutError&)>& on_refusal);

}  // namespace tessera
