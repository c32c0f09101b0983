// Follows the guides and the README as a reader would. The words after a block's opening fence say what is done with
// it:
//
//   sh                  run, in one shell for the whole page
//   sh mpi              the same, if there is an mpirun
//   sh cluster          not run, as it needs GPUs or several hosts; its syntax and its options are checked
//   sh build            the same, as it would build or test tessera itself
//   text output         lines that the commands before it print. "..." at the end stands for the rest of a line
//   LANGUAGE file NAME  written to that file
//   LANGUAGE from PATH  compared with that file of the checkout. "// ..." stands for lines that are left out

#include <cstdlib>
#include <filesystem>
#include <string>

#include "docs/page.hpp"
#include "support/catch.hpp"

using namespace tessera::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* end_of_block = "-- end of block --\n";

#ifdef TESSERA_MPIRUN
Words mpirun() { return {TESSERA_MPIRUN}; }
#else
Words mpirun() { return {}; }
#endif

bool is_run(const Block& block) {
  return block.tags == Words{"sh"} || (block.tags == Words{"sh", "mpi"} && !mpirun().empty());
}

bool has_tag(const Block& block, const std::string& tag) { return block.tags.size() > 1 && block.tags[1] == tag; }

std::string script_of(const Page& page) {
  std::string script = "mpirun() { command " + joined(mpirun(), " ") + " \"$@\"; }\n";
  for (const Block& block : page.blocks) {
    const std::string text = joined(block.lines, "\n") + '\n';
    if (has_tag(block, "file")) script += "cat >" + block.tags.at(2) + " <<'END'\n" + text + "END\n";
    if (is_run(block)) script += text + "printf %s '" + end_of_block + "'\n";
  }
  return script;
}

void check_output(const Words& shown, const std::string& output) {
  const Words printed = split(output, "\n");
  auto next = printed.begin();
  for (const std::string& line : shown) {
    INFO("the page has: " << line << "\nand the commands print:\n" << output);
    next = std::find_if(next, printed.end(), [&](const std::string& candidate) {
      return line.ends_with("...") ? candidate.starts_with(line.substr(0, line.size() - 3))
                                   : alike(line, candidate, 0.04);
    });
    REQUIRE(next++ != printed.end());
  }
}

/// Without indentation, and with a line break at each end.
std::string unindented(const Words& lines) {
  std::string text = "\n";
  for (const std::string& line : lines) text += line.substr(std::min(line.find_first_not_of(' '), line.size())) + '\n';
  return text;
}

/// Checks that the script or the subcommand exists, and that the subcommand has each option.
void check_command(const std::string& line) {
  const Words words = split(line, " ");
  if (words[0].starts_with("scripts/")) CHECK(access(("../" + words[0]).c_str(), X_OK) == 0);
  const auto name = std::ranges::find_if(
      words, [](const std::string& word) { return word == "tessera" || word.ends_with("/tessera\""); });
  if (words.end() - name < 2) return;
  const std::string help = run_program({name[1], "--help"}).out;
  CHECK_THAT(help, says("tessera " + name[1]));
  for (auto word = name; word != words.end(); ++word) {
    if (word->starts_with("--")) CHECK_THAT(help, says(*word + ' ') || says(*word + ','));
  }
}

}  // namespace

TEST_CASE("A page's commands work as written, and print what it shows", "[.follow]") {
  const char* const name = std::getenv("TESSERA_PAGE");
  REQUIRE(name != nullptr);
  const Page page(fs::path("..") / name);
  const ScratchFolder folder;
  const Outcome outcome =
      Process({"docs/follow.sh", TESSERA_PREFIX, folder.path(), folder.write("page.sh", script_of(page))}).wait();
  {
    INFO(outcome.out << outcome.err);
    REQUIRE(outcome.status == 0);
  }
  const Words outputs = split(outcome.out, end_of_block);
  REQUIRE(outputs.size() > 1);

  std::size_t commands = 0;
  bool has_run = false;
  for (const Block& block : page.blocks) {
    if (block.tags[0] == "sh") has_run = is_run(block);
    if (is_run(block)) ++commands;
    if (has_tag(block, "output") && has_run) check_output(block.lines, outputs.at(commands - 1));
  }
}

TEST_CASE("Code that a page quotes is that of the file that it names") {
  int checked = 0;
  for (const fs::path& page : pages_in("..")) {
    for (const Block& block : Page(page).blocks) {
      if (!has_tag(block, "from")) continue;
      const std::string file = unindented(split(read_bytes("../" + block.tags.at(2)), "\n"));
      std::size_t position = 0;
      for (const std::string& part : split(unindented(block.lines), "// ...")) {
        INFO(page << " quotes from " << block.tags[2] << ':' << part);
        position = file.find(part, position);
        REQUIRE(position != std::string::npos);
        ++checked;
      }
    }
  }
  CHECK(checked > 10);
}

TEST_CASE("Commands that cannot run here are well formed, and their options exist") {
  int checked = 0;
  for (const fs::path& page : pages_in("..")) {
    for (const Block& block : Page(page).blocks) {
      if (!has_tag(block, "cluster") && !has_tag(block, "build")) continue;
      const std::string text = joined(block.lines, "\n");
      INFO(page << " has:\n" << text);
      CHECK(Process({"bash", "-n", "-c", text}).wait().status == 0);
      for (const std::string& line : split(replaced(text, "\\\n", ""), "\n")) check_command(split(line, " #")[0]);
      ++checked;
    }
  }
  CHECK(checked > 3);
}

TEST_CASE("No block of a guide escapes the tests") {
  for (const fs::path& page : pages_in("..")) {
    if (page.parent_path().filename() != "guides") continue;
    for (const Block& block : Page(page).blocks) {
      INFO(page << " has a block of " << joined(block.tags, " "));
      const Words known{"mpi", "cluster", "build", "output", "file", "from"};
      CHECK((is_run(block) || std::ranges::any_of(known, [&](const std::string& tag) { return has_tag(block, tag); })));
    }
  }
}
