#pragma once
// Embedding and cross-entropy kernels, for one shard of a vocabulary.

#include <cstdint>
#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// `out[i] = table[ids[i] - first_id]`, or zeros if another shard holds that row. An id outside `[0, vocabulary)` is
/// an `InputError`.
struct Lookup {
  View table;  ///< [rows, width]
  View ids;    ///< int32 [count]
  View out;    ///< [count, width]
  std::int64_t first_id = 0;
  std::int64_t vocabulary = 0;
};

/// `dtable[ids[i] - first_id] += grad[i]` for the rows that this shard holds, in the order of `ids`.
struct LookupGradient {
  View grad, ids;
  View dtable;  ///< float32
  std::int64_t first_id = 0;
  std::int64_t padding_id = -1;  ///< Adds nothing.
};

/// For each row of one shard of the vocabulary: the log of the sum of the exponentials (minus infinity over none), and
/// the target's logit (0 if it is not here). A target of `vocabulary` or more is an `InputError`.
struct LogSumExp {
  View logits;      ///< float32 [rows, columns]
  View targets;     ///< int32 [rows]; a negative one is ignored.
  View statistics;  ///< float32 [rows, 2]
  std::int64_t first_id = 0;
  std::int64_t vocabulary = 0;
};

/// A teacher's logits for the same rows and the same shard of the vocabulary.
struct TeacherLogits {
  View logits;      ///< float32 [rows, columns]
  View statistics;  ///< float32 [shards, rows, 2]
};

/// Each row's cross-entropy, from every shard's statistics. Loss and gradient are 0 where the target is ignored.
///
/// With a teacher, the targets are not read. A row's loss is then this shard's term of KL(teacher || softmax), and the
/// teacher's probabilities take the place of `one_hot(target)`.
struct CrossEntropy {
  View logits, targets;
  View statistics;  ///< float32 [shards, rows, 2]
  View losses;      ///< float32 [rows]
  std::int64_t first_id = 0;
  bool gradient = false;          ///< Replaces the logits by `softmax - one_hot(target)`.
  std::optional<View> weights{};  ///< float32 [rows]. Each multiplies its row's gradient, and not its loss.
  std::optional<TeacherLogits> teacher{};
  /// bfloat16, shaped like the logits. It gets the gradient, and the logits are then left in any state.
  std::optional<View> narrow_gradient{};
};

}  // namespace tessera::detail::kernels
