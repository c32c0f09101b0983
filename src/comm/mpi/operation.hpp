#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/notice.hpp"
#include "comm/mpi/row_messages.hpp"

namespace tessera::detail::mpi {

/// One rank's side of an exchange, as messages to and from each other member.
///
/// It sends at once, but receives only when every member has arrived and they agree, so a size is never taken on trust.
/// Terms are reduced in member order, so the result matches the thread transport's bit for bit.
class Operation {
 public:
  /// Tells the other members, and sends what they need. `number` counts the exchanges on its channel.
  Operation(Exchange exchange, std::int64_t number, Mailbox& mailbox, Device& device);

  const Exchange& exchange() const { return own_; }
  /// The members' ranks that have not arrived.
  const std::vector<int>& missing() const { return missing_; }
  /// A rank to or from which a message is still under way.
  std::optional<int> awaited_rank() const;
  bool done() const { return stage_ == Stage::done; }

  /// Records another member's side. After the last one, returns how they disagree, or else starts to receive.
  std::string admit(Arrival arrival);
  /// Makes what progress it can without blocking, and returns whether the stage changed.
  bool advance();

 private:
  enum class Stage : std::uint8_t { meeting, collecting_terms, delivering, done };

  bool reduces() const;
  bool reduces_in_parts() const;
  Array input_for(std::size_t member) const;
  Array combined_here() const;
  void receive_from(const Exchange& sender, int tag);
  void combine_terms();

  Exchange own_;
  Mailbox& mailbox_;
  Device& device_;
  std::size_t member_;
  int tag_;
  Stage stage_ = Stage::meeting;
  std::vector<int> missing_;
  std::vector<Arrival> arrivals_;
  IncomingRows incoming_rows_;
  std::vector<Array> terms_;  // By member.
  std::vector<Mailbox::Receipt> term_parcels_;
  std::vector<Mailbox::Receipt> parcels_;  // The messages that are not terms of a reduction.
};

}  // namespace tessera::detail::mpi
