// A hub that limits, denies or stalls, and a cache that cannot be written.

#include <chrono>

#include "downloads.hpp"
#include "io/refusal.hpp"

namespace tessera::test {
namespace {

struct Failures : Downloads {
  Words notes;

  Failures() {
    hub.files["tokenizer.json"] = "{}";
    options.on_note = [this](const std::string& text) { notes.push_back(text); };
  }

  /// For so many requests with `method`, or with any.
  void answer_with(int status, const httplib::Headers& headers = {}, int times = INT_MAX,
                   const std::string& method = "") {
    hub.take_requests();
    hub.interfere = [=, left = std::make_shared<std::atomic<int>>(times)](const auto& request, auto& response) {
      if ((!method.empty() && request.method != method) || (*left)-- <= 0) return false;
      response.status = status;
      response.headers = headers;
      return true;
    };
  }

  /// Other clients note only the missing files that they have asked for.
  void forget_absent_files() const { fs::remove_all(home / "hub/models--own--model/.no_exist"); }
};

TEST_CASE_METHOD(Failures, "A download waits for as long as the hub asks") {
  answer_with(429, {{"RateLimit", R"("resolvers"; r=0; t=1)"}, {"Retry-After", "500"}}, 1, "GET");
  const auto start = std::chrono::steady_clock::now();
  CHECK(fetches_weights());
  CHECK(std::chrono::steady_clock::now() - start >= std::chrono::seconds(2));
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0], says("HTTP 429") && says("trying again in 2 s"));
}

TEST_CASE_METHOD(Failures, "A wait is read from either header, and is announced before it starts") {
  options.on_note = [](const std::string& text) { throw std::runtime_error(text); };
  const auto check_wait = [&](int status, const httplib::Headers& headers, const char* wanted) {
    answer_with(status, headers);
    CHECK_THROWS_WITH(fetch(), says(wanted));
  };
  check_wait(429, {{"Retry-After", "300"}}, "again in 301 s");
  check_wait(503, {{"Retry-After", "7"}}, "again in 8 s");
  check_wait(429, {{"RateLimit", R"("api";r=0;t=55)"}}, "again in 56 s");
  check_wait(429, {{"RateLimit", R"("api";r=10;t=55)"}, {"Retry-After", "3"}}, "again in 4 s");
  check_wait(429, {{"Retry-After", "Sun, 06 Nov 1994 08:49:37 GMT"}}, "again in 1 s");
  check_wait(429, {}, "again in 0.001 s");
  check_wait(429, {{"RateLimit", R"("api";r=0;t=9223372036854775807)"}}, "cannot be reached");
}

TEST_CASE_METHOD(Failures, "A request is tried six times") {
  answer_with(GENERATE(408, 429, 502));
  CHECK_THROWS_WITH(fetch(), says("cannot be reached") && says("answered with HTTP"));
  CHECK(hub.take_requests().size() == 6);
  CHECK_THAT(notes.back(), says("again in 0.008 s"));
  answer_with(500, {}, 5);
  CHECK(fetches_weights());
}

TEST_CASE_METHOD(Failures, "A whole model in the cache is used at once, however the hub fails") {
  if (GENERATE(false, true)) {
    hub.files["a.safetensors"] = hub.files.extract("model.safetensors").mapped();
    hub.files["model.safetensors.index.json"] = R"({"weight_map": {"a": "a.safetensors"}})";
  }
  const fs::path folder = fetch();
  forget_absent_files();
  const std::pair<int, httplib::Headers> answers[] = {{401, {{"X-Error-Code", "GatedRepo"}}},
                                                      {401, {{"X-Error-Code", "RepoNotFound"}}},
                                                      {404, {{"X-Error-Code", "RevisionNotFound"}}},
                                                      {403, {}},
                                                      {407, {}},
                                                      {200, {}},
                                                      {302, {{"Location", "file:///"}}},
                                                      {429, {{"Retry-After", "300"}}},
                                                      {503, {}}};
  for (const auto& [status, headers] : answers) {
    for (const std::string& id : {std::string("own/model"), "own/model@" + hub.commit}) {
      INFO(id << " under HTTP " << status);
      answer_with(status, headers);
      notes.clear();
      CHECK(fetch(id.c_str()) == folder);
      CHECK(hub.take_requests().size() == 1);
      REQUIRE(notes.size() == 1);
      CHECK_THAT(notes[0], says("comes from the cache"));
    }
  }
  answer_with(404);
  CHECK(fetch() == folder);
}

TEST_CASE_METHOD(Failures, "A hub that stalls does not hold up a whole model") {
  fetch();
  options.lookup_seconds = 1;
  std::atomic<bool> returned = false;
  hub.interfere = [&](const auto& /*request*/, auto& /*response*/) {
    returned.wait(false);
    return false;
  };
  CHECK_NOTHROW(fetch());
  returned = true;
  returned.notify_all();
  hub.stop();
  CHECK(notes.size() == 1);
}

TEST_CASE_METHOD(Failures, "What the cache lacks is waited for, or refused with the hub's reason") {
  const fs::path folder = HubModel("own/model", options).folder();
  answer_with(401, {{"X-Error-Code", "GatedRepo"}});
  CHECK_THAT(refusal([&] { fetch(); }), says("is a gated model"));
  answer_with(429, {}, 3);
  CHECK(fetches_weights());
  fs::remove(folder / "tokenizer.json");
  answer_with(429, {}, 3);
  CHECK(fs::exists(fetch() / "tokenizer.json"));
}

TEST_CASE_METHOD(Failures, "A download that stopped among the small files is not taken for a cached model") {
  hub.interfere = [](const httplib::Request& request, httplib::Response& response) {
    response.status = request.path.ends_with("tokenizer.json") ? 403 : response.status;
    return response.status == 403;
  };
  for (int run = 0; run < 2; ++run) CHECK_THAT(refusal([&] { HubModel("own/model", options); }), says("HTTP 403"));
}

TEST_CASE_METHOD(Failures, "A cache that cannot be written serves what it has") {
  const fs::path folder = fetch();
  forget_absent_files();
  // Permissions would not stop root, but files in the place of these folders do.
  fs::remove_all(home / "hub/.locks");
  for (const char* name : {"hub/.locks", "hub/models--own--model/.no_exist"}) home.write(name, "");
  CHECK(fetch() == folder);
  CHECK(notes.empty());
  hub.files["generation_config.json"] = "{}";
  CHECK(fetch() == folder);
  hub.commit = std::string(40, 'b');
  CHECK(fetch() == folder);
  CHECK(notes.size() == 2);
}

}  // namespace
}  // namespace tessera::test
