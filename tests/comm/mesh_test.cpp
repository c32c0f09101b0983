#include <vector>

#include "comm/ranks.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

TEST_CASE("a mesh is parsed in any order and printed major first") {
  const Mesh mesh = Mesh::parse(" tensor = 3, fsdp=1,data=2");
  CHECK(mesh == Mesh{{"data", 2}, {"tensor", 3}});
  CHECK(to_string(mesh) == "data=2,tensor=3");
  CHECK(mesh.size() == 6);
  CHECK(mesh.size("expert") == 1);
  CHECK(mesh.size_of({"tensor", "fsdp"}) == 3);
  CHECK(to_string(mesh.with_size("data", 1).with_size("stage", 2)) == "stage=2,tensor=3");
  CHECK(to_string(Mesh::parse("")) == "data=1");
}

TEST_CASE("a bad mesh is refused with its cause") {
  const auto refusal = [](const char* text) { return message_of<InputError>([&] { Mesh::parse(text); }); };
  for (const char* text : {"data", "data=", "data=2x", "data=2,,tensor=2", "data=99999999999"}) {
    CHECK_THAT(refusal(text), says("is not of the form axis=size"));
  }
  CHECK_THAT(refusal("tensr=2"), says("there is no axis 'tensr'"));
  CHECK_THAT(refusal("data=0"), says("the size of 'data' is 0"));
  CHECK_THAT(refusal("data=2,data=2"), says("'data' is given twice"));
  CHECK_THAT(refusal("data=65536,tensor=65536"), says("there are over 1048576 ranks"));
  CHECK_THAT(message_of<InputError>([] { Mesh().size("rack"); }), says("unknown_axis"));
}

TEST_CASE("a group has its first axis major") {
  const Mesh mesh{{"tensor", 2}, {"data", 3}, {"stage", 2}};
  CHECK(mesh.coordinate(9, "stage") == 1);
  CHECK(mesh.coordinate(10, "data") == 2);
  CHECK(mesh.coordinate(10, "tensor") == 0);
  CHECK(mesh.group(9, {}) == std::vector{9});
  CHECK(mesh.group(9, {"data", "expert"}) == std::vector{7, 9, 11});
  CHECK(mesh.group(9, {"stage", "tensor"}) == std::vector{2, 3, 8, 9});
  CHECK(mesh.group(9, {"tensor", "stage"}) == std::vector{2, 8, 3, 9});
  for (const Axes& axes : {Axes{"data"}, Axes{"tensor", "stage"}, Axes{"data", "stage", "tensor"}}) {
    for (int rank = 0; rank < mesh.size(); ++rank)
      CHECK(mesh.group(rank, axes)[mesh.index_in_group(rank, axes)] == rank);
  }
}

}  // namespace
}  // namespace tessera::test
