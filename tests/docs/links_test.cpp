// The manual's links, in the checkout and once installed.

#include <filesystem>
#include <set>
#include <string>

#include "docs/page.hpp"
#include "support/catch.hpp"

using namespace tessera::test;
namespace fs = std::filesystem;

namespace {

fs::path installed_manual() { return fs::path(TESSERA_PREFIX) / "share/doc/tessera"; }

void check_links(const fs::path& root) {
  int checked = 0;
  for (const fs::path& page : pages_in(root)) {
    for (const std::string& link : Page(page).links()) {
      if (link.find("://") != std::string::npos) continue;
      INFO(page << " links to " << link);
      const Words parts = split(link, "#");
      const fs::path target = parts[0].empty() ? page : page.parent_path() / parts[0];
      CHECK((fs::exists(target) && (parts.size() == 1 || Page(target).anchors().contains(parts[1]))));
      ++checked;
    }
  }
  CHECK(checked > 100);
}

/// What stands between each `opening` and the next of the `closers`, in the files with this extension.
std::set<std::string> quoted_in(const fs::path& folder, const std::string& extension, const std::string& opening,
                                const std::string& closers) {
  std::set<std::string> found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != extension || entry.path().parent_path().filename() == "search") continue;
    const Words parts = split(read_bytes(entry.path()), opening);
    for (std::size_t i = 1; i < parts.size(); ++i) found.insert(parts[i].substr(0, parts[i].find_first_of(closers)));
  }
  return found;
}

}  // namespace

TEST_CASE("Every relative link of the manual leads to a file, and to a heading if it names one") { check_links(".."); }

TEST_CASE("The README lists every page") {
  const Words links = Page("../README.md").links();
  for (const fs::path& page : pages_in("..")) {
    INFO(page);
    CHECK((page.filename() == "README.md" || std::ranges::count(links, page.lexically_relative("..").string()) > 0));
  }
}

TEST_CASE("The installed manual's links lead to installed files", "[.installed]") { check_links(installed_manual()); }

TEST_CASE("The API reference's links lead to files, among them each page that a header names", "[.reference]") {
  const fs::path reference = installed_manual() / "api";
  const std::set<std::string> links = quoted_in(reference, ".html", " href=\"", "\"#");
  for (const std::string& link : links) {
    INFO(link);
    CHECK((link.find(':') != std::string::npos || fs::exists(reference / link)));
  }
  CHECK(links.contains("classtessera_1_1ModelTrainer.html"));

  const std::set<std::string> named = quoted_in("../include", ".hpp", " docs/", ".");
  CHECK(named.contains("adapters"));
  for (const std::string& page : named) {
    INFO(page);
    CHECK(links.contains("../docs/" + page + ".md"));
  }
}
