#include "cuda/nccl/socket.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// A host's addresses, or null if there are none. A null `host` means every interface.
Addresses resolve(const char* host, int port, int flags = 0) {
  const addrinfo hints{.ai_flags = host == nullptr ? AI_PASSIVE : flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  return {getaddrinfo(host, std::to_string(port).c_str(), &hints, &found) == 0 ? found : nullptr, freeaddrinfo};
}

Address numeric_address(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), parse_number<int>(port.data()).value_or(0)};
}

constexpr std::size_t length_bytes = sizeof(std::uint32_t);

/// The length of the first frame's text, or 0 while even that is incomplete.
std::size_t first_length(std::string_view frames) {
  std::uint32_t length = 0;
  return frames.copy(reinterpret_cast<char*>(&length), length_bytes) == length_bytes ? ntohl(length) : 0;
}

template <class T>
void set_option(int descriptor, int level, int name, T value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

}  // namespace

std::string framed(const std::string& text) {
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(text.size()));
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + text;
}

std::vector<std::string> unframed(std::string_view frames) {
  std::vector<std::string> texts;
  while (frames.size() >= length_bytes + first_length(frames)) {
    texts.emplace_back(frames.substr(length_bytes, first_length(frames)));
    frames.remove_prefix(length_bytes + texts.back().size());
  }
  return texts;
}

std::vector<Address> look_up(const Address& address) {
  std::vector<Address> found;
  const Addresses candidates = resolve(address.host.c_str(), address.port);
  for (const addrinfo* each = candidates.get(); each != nullptr; each = each->ai_next) {
    found.push_back(numeric_address(each->ai_addr, each->ai_addrlen));
  }
  return found;
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) return;
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 10});
  // The connection is idle for the whole run, and firewalls drop idle connections.
  set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, 120);
}

Socket::Socket(Socket&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), unread_(std::move(other.unread_)) {}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(unread_, other.unread_);
  return *this;
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket Socket::listen_at(const Address& address) {
  int cause = EADDRNOTAVAIL;
  const auto listen_at_any = [&cause](const Addresses& candidates, std::initializer_list<int> families) {
    for (const int family : families) {
      for (const addrinfo* each = candidates.get(); each != nullptr; each = each->ai_next) {
        if (each->ai_family != family) continue;
        Socket listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
        set_option(listener.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
        if (family == AF_INET6) set_option(listener.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        if (bind(listener.descriptor_, each->ai_addr, each->ai_addrlen) == 0 &&
            listen(listener.descriptor_, SOMAXCONN) == 0) {
          return listener;
        }
        cause = errno;
      }
    }
    return Socket();
  };
  const int flags = address.is_loopback() ? 0 : AI_NUMERICHOST;
  Socket listener = listen_at_any(resolve(address.host.c_str(), address.port, flags), {AF_INET, AF_INET6});
  if (!listener && cause == EADDRNOTAVAIL && !address.is_loopback()) {
    listener = listen_at_any(resolve(nullptr, address.port), {AF_INET6, AF_INET});  // IPv6 serves both protocols.
  }
  if (listener) return listener;
  throw InputError(
      fmt::format("launch: cannot listen at {}:{}: {}. Choose another port with TESSERA_RENDEZVOUS=host:port.",
                  address.host, address.port, std::strerror(cause)));
}

Socket Socket::connect_to(const Address& address) {
  const Addresses candidates = resolve(address.host.c_str(), address.port);
  for (const addrinfo* each = candidates.get(); each != nullptr; each = each->ai_next) {
    Socket connection(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_option(connection.descriptor_, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 1});
    if (connect(connection.descriptor_, each->ai_addr, each->ai_addrlen) != 0) continue;
    return Socket(std::exchange(connection.descriptor_, -1));
  }
  return {};
}

std::vector<bool> Socket::await_any(std::span<const Socket* const> sockets, std::chrono::milliseconds patience) {
  std::vector<pollfd> watched;
  std::vector<bool> ready;
  for (const Socket* each : sockets) {
    watched.push_back({.fd = each->descriptor_, .events = POLLIN});
    ready.push_back(each->unread_.size() >= length_bytes + first_length(each->unread_));
    if (ready.back()) patience = {};
  }
  poll(watched.data(), watched.size(), static_cast<int>(patience.count()));
  for (std::size_t i = 0; i < ready.size(); ++i) ready[i] = ready[i] || watched[i].revents != 0;
  return ready;
}

Address Socket::own_address() const {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size);
  return numeric_address(reinterpret_cast<const sockaddr*>(&address), size);
}

Socket Socket::accept() const {
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EMFILE || errno == ENFILE)) {
    throw Error("launch: too many files are open to accept another process. Raise the limit with ulimit -n.");
  }
  return Socket(accepted);
}

void Socket::send(const std::string& text) const {
  const std::string frame = framed(text);
  for (std::size_t done = 0; descriptor_ >= 0 && done < frame.size();) {
    const ssize_t sent = ::send(descriptor_, frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    done += std::max<ssize_t>(sent, 0);
  }
}

std::optional<std::string> Socket::receive(std::size_t longest) {
  while (descriptor_ >= 0) {
    const std::size_t length = first_length(unread_);
    if (length <= longest && unread_.size() >= length_bytes + length) {
      std::string text = unread_.substr(length_bytes, length);
      unread_.erase(0, length_bytes + length);
      return text;
    }
    std::array<char, 16384> buffer;
    const ssize_t received = length > longest ? 0 : recv(descriptor_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (received <= 0) {
      *this = Socket();
    } else {
      unread_.append(buffer.data(), received);
    }
  }
  return std::nullopt;
}

}  // namespace tessera::detail::cuda
