#include <algorithm>
#include <deque>

#include "downloads.hpp"
#include "io/refusal.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/text/tokenizer.hpp"

namespace tessera::test {
namespace {

TEST_CASE_METHOD(Downloads, "A model lands in the standard cache, and is then not fetched again") {
  std::int64_t reported = 0;
  options.on_progress = [&](const std::string& /*file*/, std::int64_t done, std::int64_t /*total*/) {
    reported = done;
  };
  const fs::path folder = fetch();
  CHECK(folder == home / "hub/models--own--model/snapshots" / hub.commit);
  CHECK(read_bytes(folder / "../../refs/main") == hub.commit);
  CHECK(fs::read_symlink(folder / "model.safetensors") == "../../blobs" / blob.filename());
  CHECK((read_bytes(blob) == weights && reported == std::ssize(weights)));
  hub.take_requests();
  CHECK(fetch() == folder);
  CHECK(hub.take_requests().size() == 1);
  CHECK(fetch(("own/model@" + hub.commit).c_str()) == folder);
  CHECK(hub.take_requests().empty());

  hub.commit = std::string(40, 'b');
  hub.files["config.json"] += "\n";
  CHECK(read_bytes(fetch() / "config.json") == hub.files["config.json"]);
  CHECK(transfers().empty());
  CHECK(read_bytes(folder / "../../refs/main") == hub.commit);
  CHECK(fetches_weights("own/renamed"));
}

TEST_CASE_METHOD(Downloads, "The cache serves when the hub is forbidden or gone") {
  options.offline = true;
  CHECK_THAT(refusal([&] { fetch(); }), says("not in the cache") && says("HF_HUB_OFFLINE"));
  const HubModel online("own/model", hub.options(home));
  hub.take_requests();
  CHECK_THAT(refusal([&] { fetch(); }), says("the cache lacks its weights"));
  online.fetch_weights();
  hub.take_requests();
  CHECK(fetches_weights());
  CHECK(hub.take_requests().empty());
  options.offline = false;
  hub.stop();
  CHECK(fetches_weights());
  CHECK_THROWS_WITH(fetch("own/gated"), says("the hub cannot be reached"));
}

TEST_CASE_METHOD(Downloads, "A hub that fails for a while leaves the cache fit for use") {
  hub.names_errors = false;
  const fs::path folder = fetch();
  const Words generate =
      Words{"env", "HF_HOME=" + home.path().string()} + program({"generate", "--model", "own/model", "--prompt", "a"});
  CHECK_THAT(Process(generate).wait().err, says("has no tokenizer on the hub, or the offline cache lacks it"));
  hub.files["tokenizer.json"] = "{}";
  CHECK(fs::exists(fetch() / "tokenizer.json"));

  hub.commit = std::string(40, 'b');
  hub.files.erase("model.safetensors");
  CHECK_THROWS_AS(fetch(), InputError);
  options.offline = true;
  CHECK(fetch() == folder);
}

TEST_CASE_METHOD(Downloads, "An interrupted download resumes") {
  SECTION("by itself") {
    hub.bytes_per_answer = weights.size() / 2 + 1;
    CHECK(fetches_weights());
    CHECK(transfers() == Words{"", "bytes=" + std::to_string(hub.bytes_per_answer) + "-"});
  }
  SECTION("in the next run") {
    hub.last_byte = 1000;
    CHECK_THROWS_WITH(fetch(), says("stopped at 1000 of") && says("Run again"));
    CHECK(!fs::exists(blob));
    hub.last_byte = SIZE_MAX;
    hub.ignores_ranges = GENERATE(false, true);
    transfers();
    CHECK(fetches_weights());
    CHECK(transfers() == Words{"bytes=1000-"});
  }
}

TEST_CASE_METHOD(Downloads, "What is corrupt is never used") {
  SECTION("a download") {
    hub.corrupt_answers = 3;
    CHECK_THROWS_WITH(fetch(), says("model.safetensors is corrupt"));
    CHECK(!fs::exists(blob));
    CHECK(fetches_weights());
  }
  SECTION("a small file") {
    hub.forced_tag = std::string(40, '0');
    CHECK_THROWS_WITH(fetch(), says("config.json is corrupt"));
  }
  SECTION("a partial file") {
    fs::create_directories(blob.parent_path());
    std::ofstream(blob.string() + ".incomplete") << std::string(GENERATE(10, 9'000'000), 'x');
    CHECK(fetches_weights());
  }
  SECTION("a file of the cache") {
    fetch();
    std::fstream(blob).seekp(5000) << "spoilt";
    fs::last_write_time(blob, fs::last_write_time(blob) + std::chrono::seconds(1));
    options.offline = true;
    CHECK_THAT(refusal([&] { fetch(); }), says("is corrupt"));
    options.offline = false;
    CHECK(fetches_weights());
  }
}

TEST_CASE_METHOD(Downloads, "A model that is missing or gated says which, and the token goes to the hub alone") {
  CHECK_THAT(refusal([&] { fetch("own/other"); }), says("own/other") && says("not found") && !says("gated"));
  CHECK_THAT(refusal([&] { fetch("own/gated"); }), says("is a gated model") && says("HF_TOKEN"));
  CHECK_THAT(refusal([&] { fetch("own/model@v9"); }), says("no revision 'v9'"));
  hub.take_requests();
  options.token = "secret";
  CHECK(fetches_weights("own/gated"));
  const std::vector<LocalHub::Seen> requests = hub.take_requests();
  CHECK(std::ranges::count(requests, true, &LocalHub::Seen::by_store) == 1);
  for (const LocalHub::Seen& seen : requests) CHECK(seen.authorization == (seen.by_store ? "" : "Bearer secret"));
  hub.files.erase("model.safetensors");
  CHECK_THAT(refusal([&] { fetch(); }), says("does not have its weights as safetensors"));
}

TEST_CASE_METHOD(Downloads, "A repository may name its commits and files by SHA-256") {
  hub.commit = std::string(64, 'c');
  CHECK(fetch().filename() == hub.commit);
  options.offline = true;
  CHECK(fetches_weights());
  CHECK(fetches_weights(("own/model@" + hub.commit).c_str()));
}

TEST_CASE_METHOD(Downloads, "A repository with nothing but a tokenizer.model serves as a tokenizer") {
  hub.files = {{"tokenizer.model", read_bytes("data/sentencepiece/tokenizer.model")}};
  CHECK(Tokenizer::read(HubModel("own/model", options).folder()).end_id() == 2);
}

TEST_CASE_METHOD(Downloads, "No name leads out of the cache") {
  for (const char* id : {"../a", "a/..", "/a", "a/b/c", "a/b@../c", "a/b@", "./a", "a b/c", "a"}) CHECK(!is_hub_id(id));
  CHECK(is_hub_id("Qwen/Qwen3-0.6B@refs/pr/1"));
  SECTION("a tag") { hub.forced_tag = "../../../out"; }
  SECTION("a commit") { hub.commit = "../../../out"; }
  SECTION("a shard") {
    const std::string name = GENERATE(as<std::string>(), "../../../../out", "absolute");
    hub.files.erase("model.safetensors");
    hub.files["model.safetensors.index.json"] =
        R"({"weight_map": {"a": ")" + (name == "absolute" ? (home / "out").string() : name) + "\"}}";
  }
  CHECK_THROWS_WITH(fetch(), says("no valid commit, tag") || says("not a file of its own folder"));
  CHECK(!fs::exists(home / "out"));
}

TEST_CASE_METHOD(Downloads, "Processes that start together download each shard once") {
  hub.files.clear();
  for (const fs::path& file : fs::directory_iterator("data/models/qwen3_moe"))
    hub.files[file.filename()] = read_bytes(file);
  home.write("token", "secret\n");
  const Words eval =
      Words{"env", "HF_HUB_OFFLINE=0", "HF_HOME=" + home.path().string(), "HF_ENDPOINT=" + options.endpoint + "/"} +
      program({"eval", "--data", "data/models/qwen3_moe/tokens.npy", "--threads", "1", "--model"});
  std::deque<Process> ranks;
  for (int i = 0; i < 4; ++i) ranks.emplace_back(eval + Words{"own/gated"});
  const std::string wanted = Process(eval + Words{"data/models/qwen3_moe"}).wait().out;
  CHECK_THAT(wanted, says("loss"));
  for (Process& rank : ranks) CHECK(rank.wait().out == wanted);
  CHECK(transfers().size() == 3);
  const Outcome preset =
      Process(eval + Words{"qwen3-0.6b", "--pretrained", "--config", home.write("run.json", "{}")}).wait();
  CHECK((preset.status == 2 && preset.err.starts_with("tessera: Qwen/Qwen3-0.6B: ")));
}

TEST_CASE("Every preset but the sizes for tests has a hub id") {
  Words without;
  for (const std::string& name : preset_names()) {
    if (!is_hub_id(preset_hub_id(name).value_or(""))) without.push_back(name);
  }
  CHECK(without == Words{"qwen3-tiny", "qwen3-moe-tiny", "qwen3-custom-30b-a3b", "deepseek3-nano", "deepseek3-tiny",
                         "deepseek3-test", "qwen3.5-tiny"});
  CHECK_THAT(refusal_of({"generate", "--model", "qwen3-tiny", "--pretrained", "--prompt", "a"}),
             says("no weights have been published"));
}

}  // namespace
}  // namespace tessera::test
