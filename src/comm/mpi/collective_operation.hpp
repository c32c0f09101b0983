#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "comm/mpi/groups.hpp"
#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/operation.hpp"

namespace tessera::detail::mpi {

/// A gather or a sum that one of MPI's collectives carries out, once all members are known to have come and to agree.
///
/// Its peers are its neighbours in a tree. Each member compares its side with theirs, and tells its parent when all
/// below it are ready. The root then sends the call's turn down the tree. That binds every member to make the call,
/// even after a failure, so only a process that is lost can leave a thread waiting in MPI.
class CollectiveOperation final : public Operation {
 public:
  /// Tells its peers. `number` counts the exchanges on its channel. `device` makes the words that it sends.
  CollectiveOperation(Exchange exchange, std::int64_t number, Group& group, Mailbox& mailbox, Device& device);

  const Exchange& exchange() const override { return own_; }
  const std::vector<int>& missing() const override { return missing_; }
  std::optional<int> awaited_rank() const override;
  bool done() const override { return stage_ == Stage::done; }
  bool needs_polling() const override { return stage_ < Stage::calling; }
  std::string admit(Arrival arrival, Device& device) override;
  bool advance(Device& device) override;
  void keep_promise() override;

 private:
  enum class Stage : std::uint8_t { meeting, awaiting_children, awaiting_turn, calling, done };

  bool is_empty() const { return own_.input.size() == 0 && own_.output.size() == 0; }
  void report_ready();
  void start_call();

  Exchange own_;
  Group& group_;
  Mailbox& mailbox_;
  int tag_;
  std::optional<int> parent_;
  std::vector<int> children_, missing_;
  std::map<int, int> peers_tags_;
  Array words_;  // The turn, and then one word of readiness for this member and for each child.
  std::vector<Mailbox::Receipt> awaited_;
  std::shared_ptr<Call> call_;
  Stage stage_ = Stage::meeting;
};

}  // namespace tessera::detail::mpi
