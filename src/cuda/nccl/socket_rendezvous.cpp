// Every process keeps a connection to the first, which passes on what it hears.

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <list>
#include <sstream>
#include <thread>

#include "comm/protocol.hpp"
#include "cuda/nccl/rendezvous.hpp"
#include "cuda/nccl/socket.hpp"
#include "runtime/pace.hpp"

namespace tessera::detail::cuda {
namespace {

/// A message's first character.
constexpr char part_mark = 'P', failure_mark = 'F', bad_input_mark = 'I';

constexpr std::string_view greeting = "tessera-rendezvous-1";

class SocketRendezvous final : public Rendezvous {
 public:
  SocketRendezvous(const Address& address, ProcessPlace place, Deadline deadline) : place_(place), deadline_(deadline) {
    if (is_first()) {
      await_others(address);
    } else {
      reach_first(address);
    }
  }

  int index() const override { return place_.index; }

  std::vector<std::string> gather(const std::string& own) override {
    if (!is_first()) peers_[0].socket.send(part_mark + own);
    const std::size_t expected = is_first() ? 1 : place_.count;
    for (Pace pace;; pace.rest(false)) {
      listen();
      const auto late = std::ranges::find_if(peers_, [&](const Peer& peer) { return peer.parts.size() < expected; });
      if (late == peers_.end()) break;
      throw_if_failed();
      // The first process knows who is late, so the others leave it time to say so.
      if (pace.waited() < deadline_ + Deadline(is_first() ? 0 : 3)) continue;
      fail(failure_mark + fmt::format("process {} did not respond within {:g} s", late->index, deadline_.count()));
    }
    std::vector<std::string> texts;
    if (is_first()) texts.push_back(own);
    for (Peer& peer : peers_) {
      for (std::size_t i = 0; i < expected; ++i, peer.parts.pop_front()) texts.push_back(peer.parts.front());
    }
    for (std::size_t i = 0; is_first() && i < texts.size(); ++i) tell_peers(part_mark + texts[i]);
    return texts;
  }

  void check() override {
    // This is called in tight loops, and the first process has a socket for every other.
    if (const double now = Timeline::now(); now - last_check_ > 0.01) {
      last_check_ = now;
      listen();
    }
    throw_if_failed();
  }

  void abort(const std::exception_ptr& failure) override {
    fail((is_bad_input(failure) ? bad_input_mark : failure_mark) + rank_failed(place_.index, failure));
  }

 private:
  struct Peer {
    int index = 0;
    Socket socket{};
    std::deque<std::string> parts{};
  };

  bool is_first() const { return place_.index == 0; }

  void reach_first(const Address& address) {
    Socket& socket = peers_.emplace_back().socket;
    // An attempt takes up to a second for each of the host's addresses.
    for (AwakeClock clock(Deadline(5)); !(socket = Socket::connect_to(address));) {
      if (clock.elapsed() >= deadline_) {
        throw CommunicationError(fmt::format("launch: the first process did not answer at {}:{} within {:g} s",
                                             address.host, address.port, deadline_.count()));
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    socket.send(fmt::format("{} {} {}", greeting, place_.index, place_.count));
  }

  void await_others(const Address& address) {
    const Socket listener = Socket::listen_at(address);
    for (int index = 1; index < place_.count; ++index) peers_.push_back({index});
    std::list<Socket> strangers;
    for (Pace pace; failure_.empty(); pace.rest(false)) {
      while (Socket socket = listener.accept()) strangers.push_back(std::move(socket));
      for (Socket& socket : strangers) {
        if (const std::optional<std::string> text = socket.receive()) admit(*text, std::move(socket));
      }
      strangers.remove_if([](const Socket& socket) { return !socket; });
      const auto missing = std::ranges::find_if(peers_, [](const Peer& peer) { return !peer.socket; });
      if (missing == peers_.end()) break;
      if (pace.waited() < deadline_) continue;
      fail(failure_mark + fmt::format("launch: process {} did not connect to {}:{} within {:g} s", missing->index,
                                      address.host, address.port, deadline_.count()));
    }
    if (!failure_.empty()) throw_if_failed();
  }

  /// Admits a process that greets correctly, and hangs up on anything else, such as a port scan.
  void admit(const std::string& text, Socket socket) {
    std::istringstream words(text);
    std::string word;
    ProcessPlace other;
    if (!(words >> word >> other.index >> other.count) || word != greeting) return;
    if (other.count == place_.count && other.index > 0 && other.index < other.count &&
        !peers_[other.index - 1].socket) {
      peers_[other.index - 1].socket = std::move(socket);
      return;
    }
    fail(bad_input_mark + fmt::format("launch: a process says that it is number {} of {}, which is taken or not one of "
                                      "these {}. Do two jobs share the port?",
                                      other.index, other.count, place_.count));
    socket.send(failure_);
  }

  void tell_peers(const std::string& message) const {
    for (const Peer& peer : peers_) peer.socket.send(message);
  }

  /// Only the first failure counts.
  void fail(const std::string& message) {
    if (!failure_.empty()) return;
    failure_ = message;
    tell_peers(message);
  }

  void listen() {
    for (Peer& peer : peers_) {
      while (const std::optional<std::string> message = peer.socket.receive()) {
        if (message->starts_with(part_mark)) {
          peer.parts.push_back(message->substr(1));
        } else {
          fail(*message);
        }
      }
      if (!peer.socket) fail(failure_mark + fmt::format("process {} has gone", peer.index));
    }
  }

  void throw_if_failed() const {
    if (failure_.starts_with(bad_input_mark)) throw InputError(failure_.substr(1));
    if (!failure_.empty()) throw CommunicationError(failure_.substr(1));
  }

  ProcessPlace place_;
  Deadline deadline_;
  std::deque<Peer> peers_;  // In the first process, all the others. Elsewhere, only the first.
  std::string failure_;
  double last_check_ = 0;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_at(const Address& address, ProcessPlace place, Deadline deadline) {
  return std::make_unique<SocketRendezvous>(address, place, deadline);
}

}  // namespace tessera::detail::cuda
