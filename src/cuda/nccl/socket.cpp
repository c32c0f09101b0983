#include "cuda/nccl/socket.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "cuda/gpu.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

constexpr std::uint32_t longest_text = 1 << 26;

using Addresses = Owned<addrinfo*, freeaddrinfo>;

/// A host's addresses, or null with the reason in `status`. A null `host` means every interface.
Addresses resolve(const char* host, int port, int& status) {
  const addrinfo hints{.ai_flags = host == nullptr ? AI_PASSIVE : 0, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  status = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found);
  return Addresses(status == 0 ? found : nullptr);
}

template <class T>
void set_option(int descriptor, int level, int name, T value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

}  // namespace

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
  const bool loopback = address.host == "localhost" || address.host == "::1" || address.host.starts_with("127.");
  int status = 0;
  const Addresses candidates = resolve(loopback ? address.host.c_str() : nullptr, address.port, status);
  std::string cause = gai_strerror(status);
  // On all interfaces, IPv6 serves both protocols.
  for (const int family : {loopback ? AF_INET : AF_INET6, loopback ? AF_INET6 : AF_INET}) {
    for (const addrinfo* each = candidates.get(); each != nullptr; each = each->ai_next) {
      if (each->ai_family != family) continue;
      Socket listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
      set_option(listener.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
      if (family == AF_INET6) set_option(listener.descriptor_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(listener.descriptor_, each->ai_addr, each->ai_addrlen) == 0 &&
          listen(listener.descriptor_, SOMAXCONN) == 0) {
        return listener;
      }
      cause = std::strerror(errno);
    }
  }
  throw InputError(
      fmt::format("launch: cannot listen at {}:{}: {}. Choose another port with TESSERA_RENDEZVOUS=host:port.",
                  address.host, address.port, cause));
}

Socket Socket::connect_to(const Address& address) {
  int status = 0;
  const Addresses candidates = resolve(address.host.c_str(), address.port, status);
  for (const addrinfo* each = candidates.get(); each != nullptr; each = each->ai_next) {
    Socket connection(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_option(connection.descriptor_, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 1});
    if (connect(connection.descriptor_, each->ai_addr, each->ai_addrlen) != 0) continue;
    return Socket(std::exchange(connection.descriptor_, -1));
  }
  return {};
}

Socket Socket::accept() const {
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EMFILE || errno == ENFILE)) {
    throw Error("launch: the first process needs an open file for each of the others. Raise its limit with ulimit -n.");
  }
  return Socket(accepted);
}

void Socket::send(const std::string& text) const {
  const std::uint32_t length = htonl(static_cast<std::uint32_t>(text.size()));
  const std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  for (std::size_t done = 0; descriptor_ >= 0 && done < frame.size();) {
    const ssize_t sent = ::send(descriptor_, frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    done += std::max<ssize_t>(sent, 0);
  }
}

std::optional<std::string> Socket::receive() {
  while (descriptor_ >= 0) {
    std::uint32_t length = 0;
    const bool has_length = unread_.copy(reinterpret_cast<char*>(&length), sizeof length) == sizeof length;
    length = has_length ? ntohl(length) : 0;
    if (has_length && unread_.size() >= sizeof length + length) {
      std::string text = unread_.substr(sizeof length, length);
      unread_.erase(0, sizeof length + length);
      return text;
    }
    std::array<char, 4096> buffer;
    const ssize_t received = recv(descriptor_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (received < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (received <= 0 || length > longest_text) {
      close(std::exchange(descriptor_, -1));
    } else {
      unread_.append(buffer.data(), received);
    }
  }
  return std::nullopt;
}

}  // namespace tessera::detail::cuda
