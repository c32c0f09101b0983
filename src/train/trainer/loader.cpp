#include "train/trainer/loader.hpp"

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// A share that is taken for the whole, or the whole for a share, would train without an error on the wrong rows.
void require_row_count(const std::string& origin, const TokenBatch& batch, std::int64_t count, int shares, bool local) {
  const std::int64_t wanted = local ? (count + shares - 1) / shares : count;
  const std::int64_t given = batch.rows / batch.rows_per_example;
  if (given == wanted) return;
  if (local) refuse(origin, "gave {} rows, and each of {} shares of {} rows has {}", given, shares, count, wanted);
  refuse(origin,
         "gave {} rows, and was asked for {}. Set `local` if it gives a rank's share, or `rows_per_example` if a row "
         "is several sequences",
         given, count);
}

void require_known_ids(const std::string& origin, const TokenBatch& batch, std::int64_t vocabulary) {
  for (const std::int32_t id : batch.inputs) {
    if (id < 0 || id >= vocabulary) refuse(origin, "gave the id {}, outside the vocabulary of {}", id, vocabulary);
  }
  for (const std::int32_t id : batch.targets) {
    if (id >= vocabulary) refuse(origin, "gave the target {}, outside the vocabulary of {}", id, vocabulary);
  }
}

}  // namespace

TrainingData checked_loader(TrainingData data, const std::string& name, std::int64_t vocabulary) {
  TrainingData checked = data;
  checked.fingerprint = hash_step(data.fingerprint, data.rows);
  checked.read = [data = std::move(data), origin = "TrainerOptions::" + name, vocabulary](
                     const Rank& rank, std::int64_t first_row, std::int64_t count) {
    TokenBatch batch = data.read(rank, first_row, count);
    batch.check();
    require_row_count(origin, batch, count, Batch::share_of(rank).count, data.local);
    if (batch.length > data.length)
      refuse(origin, "gave rows of {} tokens, and its `length` is {}", batch.length, data.length);
    require_known_ids(origin, batch, vocabulary);
    return batch;
  };
  return checked;
}

}  // namespace tessera::detail
