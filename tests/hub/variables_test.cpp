// The variables of huggingface_hub.

#include <cstdlib>
#include <optional>

#include "downloads.hpp"
#include "io/refusal.hpp"

namespace tessera::test {
namespace {

/// While it lives, the hub's variables are these and no others.
class HubVariables {
 public:
  explicit HubVariables(const std::map<std::string, std::string>& values) {
    for (const char* name :
         {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN",
          "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HOME"})
      replace(name, std::nullopt);
    for (const auto& [name, value] : values) replace(name, value);
  }
  HubVariables(const HubVariables&) = delete;
  HubVariables& operator=(const HubVariables&) = delete;
  ~HubVariables() {
    for (const auto& [name, value] : before_) put(name, value);
  }

 private:
  static void put(const std::string& name, const std::optional<std::string>& value) {
    value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
  }

  void replace(const std::string& name, const std::optional<std::string>& value) {
    const char* old = std::getenv(name.c_str());
    before_.try_emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    put(name, value);
  }

  std::map<std::string, std::optional<std::string>> before_;
};

TEST_CASE("The hub's options come from the variables that huggingface_hub reads") {
  const ScratchFolder user;
  const auto options = [&](std::map<std::string, std::string> values) {
    values["HOME"] = user.path();
    const HubVariables variables(values);
    return HubOptions::from_environment();
  };
  CHECK(options({}).cache == user / ".cache/huggingface/hub");
  CHECK(options({{"XDG_CACHE_HOME", "~/c"}}).cache == user / "c/huggingface/hub");
  CHECK(options({{"HF_HOME", "~"}}).cache == user / "hub");
  CHECK(options({{"HF_HOME", "$HOME/x"}}).cache == user / "x/hub");
  CHECK(options({{"HF_HOME", "a"}, {"HUGGINGFACE_HUB_CACHE", "b"}}).cache == "b");
  CHECK(options({{"HF_HUB_CACHE", "${A}b/$A/$HF_HOME/${A/$"}, {"A", "$A"}}).cache == "$Ab/$A/$HF_HOME/${A/$");

  CHECK(options({{"TRANSFORMERS_OFFLINE", "Yes"}}).offline);
  CHECK(!options({{"TRANSFORMERS_OFFLINE", "1"}, {"HF_HUB_OFFLINE", "0"}}).offline);
  CHECK(options({{"HF_HUB_ETAG_TIMEOUT", "3"}}).lookup_seconds == 3);
  CHECK(options({{"HF_HUB_DOWNLOAD_TIMEOUT", "5"}}).stall_seconds == 5);
  CHECK(!options({{"HF_HUB_DISABLE_SYMLINKS", "ON"}}).symlinks);

  user.write("token", "stored\r\n");
  CHECK(options({}).token.empty());
  CHECK(options({{"HF_HOME", "~"}, {"HF_TOKEN", " "}}).token == "stored");
  CHECK(options({{"HF_TOKEN_PATH", "$HOME/token"}}).token == "stored");
  CHECK(options({{"HF_HOME", "~"}, {"HUGGING_FACE_HUB_TOKEN", "old"}}).token == "old");
  CHECK(options({{"HF_TOKEN", "new"}, {"HUGGING_FACE_HUB_TOKEN", "old"}}).token == "new");
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "A"})
    CHECK(options({{"HF_HOME", "~"}, {name, "a"}, {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "true"}}).token.empty());
}

TEST_CASE_METHOD(Downloads, "Where no token may be sent, a gated model's refusal says so") {
  const HubVariables variables({{"HF_TOKEN", "secret"}, {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"}});
  options.token = HubOptions::from_environment().token;
  CHECK_THAT(refusal([&] { fetch("own/gated"); }), says("unset HF_HUB_DISABLE_IMPLICIT_TOKEN"));
  CHECK(hub.take_requests().at(0).authorization.empty());
}

TEST_CASE_METHOD(Downloads, "Without links, a snapshot has its own files, and others keep theirs") {
  const fs::path linked = fetch();
  options.symlinks = false;
  hub.commit = std::string(40, 'b');
  hub.files["config.json"] += "\n";
  const fs::path copied = fetch();
  for (const char* name : {"config.json", "model.safetensors"}) CHECK(!fs::is_symlink(copied / name));
  for (const fs::path& folder : {linked, copied}) CHECK((read_bytes(folder / "model.safetensors") == weights));
}

}  // namespace
}  // namespace tessera::test
