// Texts go up the tree of connections to process 0, and come down again as one message. A failure spreads both ways.

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "comm/protocol.hpp"
#include "cuda/nccl/rendezvous.hpp"
#include "cuda/nccl/socket_tree.hpp"
#include "runtime/awake_clock.hpp"

namespace tessera::detail::cuda {
namespace {

/// A message's first character.
constexpr char part_mark = 'P', failure_mark = 'F', bad_input_mark = 'I';

class SocketRendezvous final : public Rendezvous {
 public:
  SocketRendezvous(SocketTree tree, ProcessPlace place, Deadline deadline) : place_(place), deadline_(deadline) {
    if (tree.parent) peers_.push_back({std::move(*tree.parent)});
    for (TreeEdge& child : tree.children) peers_.push_back({std::move(child)});
    if (!tree.failure.empty()) fail(failure_mark + tree.failure);
    throw_if_failed();
  }

  int index() const override { return place_.index; }

  std::vector<std::string> gather(const std::string& own) override {
    AwakeClock clock;
    std::string frames = framed(own);
    for (Peer& child : children()) frames += next_part(child, clock);
    if (place_.index == 0) {
      tell_children(part_mark + frames);
    } else {
      peers_[0].socket.send(part_mark + frames);
      frames = next_part(peers_[0], clock);
    }
    std::vector<std::string> texts = unframed(frames);
    if (std::ssize(texts) == place_.count) return texts;
    throw CommunicationError(fmt::format("launch: {} processes sent {} texts", place_.count, texts.size()));
  }

  void check() override {
    // This is called in tight loops.
    if (const double now = Timeline::now(); now - last_check_ > 0.01) {
      last_check_ = now;
      listen(std::chrono::milliseconds(0));
    }
    throw_if_failed();
  }

  void abort(const std::exception_ptr& failure) override {
    fail((is_bad_input(failure) ? bad_input_mark : failure_mark) + rank_failed(place_.index, failure));
  }

 private:
  struct Peer : TreeEdge {
    std::deque<std::string> parts{};
  };

  std::span<Peer> children() { return std::span(peers_).subspan(place_.index == 0 ? 0 : 1); }

  void tell_children(const std::string& message) {
    for (const Peer& child : children()) child.socket.send(message);
  }

  std::string next_part(Peer& peer, AwakeClock& clock) {
    // A parent or a leader may be waiting for another process, so it is left time to name that one.
    const bool is_parent = peer.process < place_.index, is_leader = peer.process % processes_per_block == 0;
    const Deadline limit = deadline_ + Deadline(is_parent ? 3 : is_leader ? 1.5 : 0);
    while (peer.parts.empty()) {
      if (clock.elapsed() >= limit) {
        fail(failure_mark + fmt::format("process {} did not respond within {:g} s", peer.process, deadline_.count()));
      }
      throw_if_failed();
      listen(std::chrono::milliseconds(100));
    }
    std::string part = std::move(peer.parts.front());
    peer.parts.pop_front();
    return part;
  }

  /// Only the first failure counts.
  void fail(const std::string& message) {
    if (!failure_.empty()) return;
    failure_ = message;
    for (const Peer& peer : peers_) peer.socket.send(message);
  }

  void listen(std::chrono::milliseconds patience) {
    std::vector<const Socket*> sockets(peers_.size());
    std::ranges::transform(peers_, sockets.begin(), [](const Peer& peer) { return &peer.socket; });
    const std::vector<bool> ready = Socket::await_any(sockets, patience);
    for (std::size_t i = 0; i < peers_.size(); ++i) {
      if (ready[i]) read_from(peers_[i]);
    }
  }

  void read_from(Peer& peer) {
    while (const std::optional<std::string> message = peer.socket.receive()) {
      if (message->starts_with(part_mark)) {
        // At once, or the news that the parent has then ended would overtake it.
        if (peer.process < place_.index) tell_children(*message);
        peer.parts.push_back(message->substr(1));
      } else {
        fail(*message);
      }
    }
    if (!peer.socket) fail(failure_mark + fmt::format("process {} has gone", peer.process));
  }

  void throw_if_failed() const {
    if (failure_.starts_with(bad_input_mark)) throw InputError(failure_.substr(1));
    if (!failure_.empty()) throw CommunicationError(failure_.substr(1));
  }

  ProcessPlace place_;
  Deadline deadline_;
  std::vector<Peer> peers_;  // The parent, if there is one, and then the children.
  std::string failure_;
  double last_check_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_at(const Address& address, const std::string& job, ProcessPlace place,
                                    Deadline deadline) {
  return std::make_unique<SocketRendezvous>(connect_tree(address, job, place, deadline), place, deadline);
}

}  // namespace tessera::detail::cuda
