// Which files may include which.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/catch.hpp"

namespace {

namespace fs = std::filesystem;

const std::vector<std::string> layers{"layout",   "runtime", "back ends", "tensor",      "quant",
                                      "nn",       "formats", "data",      "hub",         "models",
                                      "generate", "train",   "plan",      "tessera.hpp", "cli"};

std::string folder_of(std::string path) {
  if (path.starts_with("tessera/")) path.erase(0, 8);
  return path.substr(0, path.find('/'));
}

std::size_t layer_of(const std::string& path) {
  std::string folder = folder_of(path);
  if (folder == "cpu" || folder == "cuda" || folder == "comm") folder = "back ends";
  if (folder == "pipeline") folder = "nn";
  if (folder == "parameter") folder = "quant";
  if (folder == "adapters") folder = "train";
  if (folder == "io" || folder == "text") folder = "formats";  // An export holds its tokenizer's files.
  if (folder == "mpi.hpp" || folder == "cuda.hpp") folder = "runtime";
  if (folder == "raw" || folder == "raw.hpp" || folder == "dlpack.hpp") folder = "quant";
  if (folder == "tensor.hpp" || folder == "eigen.hpp") folder = "tensor";
  return std::ranges::find(layers, folder) - layers.begin();
}

/// Why `file` may not have this line, or nothing. Paths are as they are included.
std::string objection(const std::string& file, const std::string& line) {
  const std::string included = line.substr(10, line.find_first_of("\">", 10) - 10);
  const bool is_public = file.starts_with("tessera/");
  if (layer_of(file) == layers.size()) return "its folder is no layer";
  if (line[9] == '<' && !included.starts_with("tessera/")) {
    const bool opts_in = file == "tessera/mpi.hpp" || file == "tessera/eigen.hpp" || file == "tessera/dlpack.hpp";
    return is_public && !opts_in && included.find_first_of("./") != std::string::npos ? "a third party" : "";
  }
  // The program is the library's first client, and so proves that the public headers are enough.
  if (file.starts_with("cli/")) {
    const bool is_own = included.find('/') == std::string::npos && fs::exists("../src/cli/" + included);
    return is_own || (included.starts_with("tessera/") && fs::exists("../include/" + included)) ? "" : "not public";
  }
  const bool exists = fs::exists("../include/" + included) || (!is_public && fs::exists("../src/" + included));
  if (!exists || included.starts_with(".")) return "not a path within its reach";
  if (layer_of(included) > layer_of(file)) return "a later layer";
  const std::string from = folder_of(file), to = folder_of(included);
  if (to == "cpu" ? from != "cpu" : from == "cpu" && to == "cuda") return "another device's internals";
  // nvcc cannot deduce a layout's type. It takes the plain lists and names that runtime/ uses.
  if ((file.ends_with(".cu") || file.ends_with(".cuh")) && to == "layout") return "layouts in a kernel";
  return "";
}

}  // namespace

TEST_CASE("A layer includes only those above it, and public layers no third party") {
  int checked = 0;
  for (const char* root : {"../include", "../src"}) {
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      const std::string file = fs::relative(entry.path(), root);
      if (!file.ends_with("pp") && !file.ends_with(".cu") && !file.ends_with(".cuh")) continue;
      std::ifstream text(entry.path());
      for (std::string line; std::getline(text, line);) {
        if (!line.starts_with("#include \"") && !line.starts_with("#include <")) continue;
        INFO(file << ": " << line);
        CHECK(objection(file, line).empty());
        ++checked;
      }
    }
  }
  CHECK(checked > 1000);
}

TEST_CASE("The program uses nothing that the library keeps in a detail namespace") {
  for (const auto& entry : fs::directory_iterator("../src/cli")) {
    std::ifstream text(entry.path());
    for (std::string line; std::getline(text, line);) {
      INFO(entry.path() << ": " << line);
      const std::size_t use = line.find("detail::");
      CHECK((use == std::string::npos || line.substr(0, use).ends_with("CLI::")));
    }
  }
}

TEST_CASE("Each kind of broken layering is noticed") {
  CHECK(objection("tessera/tensor.hpp", "#include \"tessera/nn/norm.hpp\"") == "a later layer");
  CHECK(objection("runtime/mesh.cpp", "#include \"cuda/gpu.hpp\"") == "a later layer");
  CHECK(objection("tessera/nn/norm.hpp", "#include <fmt/format.h>") == "a third party");
  CHECK(objection("tessera/nn/norm.hpp", "#include \"runtime/hash.hpp\"") == "not a path within its reach");
  CHECK(objection("nn/module.cpp", "#include \"../src/formats/json.hpp\"") == "not a path within its reach");
  CHECK(objection("cuda/gpu.cpp", "#include \"cpu/parallel.hpp\"") == "another device's internals");
  CHECK(objection("cuda/kernels/rope.cu", "#include \"tessera/layout/name.hpp\"") == "layouts in a kernel");
  CHECK(objection("cli/train.cpp", "#include \"formats/json.hpp\"") == "not public");
  CHECK(objection("cli/train.cpp", "#include \"../formats/json.hpp\"") == "not public");
  CHECK(objection("misc/helpers.cpp", "#include <vector>") == "its folder is no layer");
}
