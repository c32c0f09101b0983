#include "hub/checksum.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <span>

#include "formats/file.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

std::string digest_of(const std::filesystem::path& file, const EVP_MD* kind, bool is_git) {
  const InputFile input(file);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!state || EVP_DigestInit_ex(state.get(), kind, nullptr) != 1) throw Error("OpenSSL cannot compute checksums");
  const auto add = [&](const std::string& bytes) { EVP_DigestUpdate(state.get(), bytes.data(), bytes.size()); };
  if (is_git) add(fmt::format("blob {}{}", input.size(), '\0'));
  constexpr std::int64_t part = 1 << 20;
  for (std::int64_t offset = 0; offset < input.size(); offset += part) add(input.read_text(offset, part));
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(state.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace

bool matches_tag(const std::filesystem::path& file, const std::string& tag) {
  if (tag.find_first_not_of("0123456789abcdef") != std::string::npos) return true;
  if (tag.size() == 40) return digest_of(file, EVP_sha1(), true) == tag;
  return tag.size() != 64 || digest_of(file, EVP_sha256(), false) == tag || digest_of(file, EVP_sha256(), true) == tag;
}

}  // namespace tessera::detail
