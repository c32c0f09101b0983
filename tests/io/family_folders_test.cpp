// A family is one folder: no other code of the library or the program may name it.

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/models/registry.hpp"

namespace tessera::test {
namespace {

/// The identifiers of C++ source, and its strings without a space. Comments and sentences may name what they like.
std::vector<std::string> words_in_code(const std::string& source) {
  const auto in_word = [&](std::size_t at) {
    return std::isalnum(static_cast<unsigned char>(source[at])) != 0 || source[at] == '_';
  };
  const auto past = [&](std::string_view end, std::size_t from) {
    return std::min(source.find(end, from), source.size() - end.size()) + end.size();
  };
  std::vector<std::string> words;
  for (std::size_t at = 0, end = 0; at < source.size(); at = end) {
    const std::string_view rest = std::string_view(source).substr(at);
    end = at + 1;
    if (rest.starts_with("//") || rest.starts_with("/*")) {
      end = past(rest[1] == '/' ? "\n" : "*/", at + 2);
      continue;
    }
    if (rest.starts_with("R\"")) {
      end = past(")" + std::string(rest.substr(2, rest.find('(') - 2)) + '"', at);
    } else if (rest[0] == '"' || rest[0] == '\'') {
      while (end < source.size() && source[end] != rest[0]) end += source[end] == '\\' ? 2 : 1;
      ++end;
    } else if (in_word(at)) {
      const bool is_number = std::isdigit(static_cast<unsigned char>(rest[0])) != 0;
      while (in_word(end) || (is_number && source[end] == '\'')) ++end;
    } else {
      continue;
    }
    if (std::string word = source.substr(at, end - at); word.find(' ') == std::string::npos) words.push_back(word);
  }
  return words;
}

/// So that "Qwen3Moe" and "qwen3_moe" are one name.
std::string plain_letters(const std::string& word) {
  std::string plain;
  for (const unsigned char c : word) {
    if (c != '_') plain += static_cast<char>(std::tolower(c));
  }
  return plain;
}

std::set<std::string> family_words_in(const std::string& source) {
  const ModelRegistry registry;
  std::vector<std::string> names;
  for (const ModelFamily& family : registry.families()) {
    names.push_back(plain_letters(family.name));
    for (const std::string& type : family.model_types) names.push_back(plain_letters(type));
  }
  std::set<std::string> found;
  for (const std::string& word : words_in_code(source)) {
    const std::string plain = plain_letters(word);
    const auto holds = [&](const std::string& name) { return plain.find(name) != std::string::npos; };
    // llama3 is transformers' name for a kind of RoPE scaling, which any family may use.
    if (std::ranges::any_of(names, holds) && !holds("llama3")) found.insert(word);
  }
  return found;
}

bool may_name_families(const std::string& file) {
  // The list, the header that includes all others, the class of the dense families, and the tokenizers, whose classes
  // transformers names after models.
  std::vector<std::string> places{"src/models/shipped.hpp", "include/tessera/tessera.hpp",
                                  "include/tessera/models/dense.hpp", "src/text/tokenizer/"};
  const ModelRegistry registry;
  for (const ModelFamily& family : registry.families()) {
    places.insert(places.end(), {"src/models/" + family.name + "/", "include/tessera/models/" + family.name + "/",
                                 "include/tessera/models/" + family.name + ".hpp"});
  }
  return std::ranges::any_of(places, [&](const std::string& place) { return file.starts_with(place); });
}

TEST_CASE("the search for families' names sees code, but not comments or sentences") {
  CHECK(family_words_in(R"(// DeepSeek
      #include "tessera/models/hybrid.hpp"
      if (type == "qwen3_next" && c != '"' && n > 1'000) return DeepSeekConfig(/* llama */ "as in Llama");)") ==
        std::set<std::string>{R"("tessera/models/hybrid.hpp")", R"("qwen3_next")", "DeepSeekConfig"});
}

TEST_CASE("no code outside a family's folder and the list of families names it") {
  int searched = 0;
  for (const char* root : {"../include", "../src"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
      const std::string file = entry.path().generic_string().substr(3), type = entry.path().extension();
      if ((type != ".cpp" && type != ".hpp" && type != ".cu" && type != ".cuh") || may_name_families(file)) continue;
      INFO(file);
      const std::set<std::string> words = family_words_in(read_bytes(entry.path()));
      CAPTURE(words);
      CHECK(words.empty());
      ++searched;
    }
  }
  CHECK(searched > 300);
}

TEST_CASE("the folders of src/models are the shipped families") {
  std::set<std::string> folders, shipped;
  for (const auto& entry : std::filesystem::directory_iterator("../src/models")) {
    if (entry.is_directory()) folders.insert(entry.path().filename());
  }
  const ModelRegistry registry;
  for (const ModelFamily& family : registry.families()) shipped.insert(family.name);
  CHECK(folders == shipped);
}

}  // namespace
}  // namespace tessera::test
