#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/operation.hpp"
#include "comm/mpi/row_messages.hpp"

namespace tessera::detail::mpi {

/// An operation in which every other member is a peer. Terms are reduced in member order, so the result matches the
/// thread transport's bit for bit.
class DirectOperation final : public Operation {
 public:
  /// Tells the other members, and sends what they need. `number` counts the exchanges on its channel.
  DirectOperation(Exchange exchange, std::int64_t number, Mailbox& mailbox, Device& device);

  const Exchange& exchange() const override { return own_; }
  const std::vector<int>& missing() const override { return missing_; }
  std::optional<int> awaited_rank() const override;
  bool done() const override { return stage_ == Stage::done; }
  std::string admit(Arrival arrival, Device& device) override;
  bool advance(Device& device) override;

 private:
  enum class Stage : std::uint8_t { meeting, collecting_terms, delivering, done };

  bool reduces() const;
  bool reduces_in_parts() const;
  Array input_for(std::size_t member) const;
  Array combined_here() const;
  void receive_from(const Exchange& sender, int tag, Device& device);
  void combine_terms(Device& device);

  Exchange own_;
  Mailbox& mailbox_;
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
