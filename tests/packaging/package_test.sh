#!/usr/bin/env bash
# Uses tessera from outside its checkout, in one of the ways below. The guides' tests build more examples against it.
#
#   package_test.sh WAY SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
way=$1 source=$2 build=$3
scratch=$(mktemp -d "${TMPDIR:-/tmp}/tessera package.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() { echo "FAILED: $*" >&2 && exit 1; }
says() { grep -qE -- "$2" <<<"$1" || fail "'$2' is not in: $1"; }

# With these, CMake finds none of the libraries that only tessera::tessera needs.
without_file_libraries=(-DCMAKE_DISABLE_FIND_PACKAGE_{OpenSSL,CURL,Parquet}"=ON"
  -DTESSERA_{PCRE2,SENTENCEPIECE,UTF8PROC,ZLIB,ZSTD}_LIBRARY= -DTESSERA_{JSON,XXHASH}_INCLUDE_DIR=)

run_on_own_buffers() {
  says "$("$1" | tr '\n' ' ')" '^gemm agrees .* grouped_gemm agrees '
  ! readelf --dynamic "$1" | grep -E 'NEEDED.*lib(crypto|ssl|curl|pcre2|utf8proc|sentencepiece|z\.|zstd|parquet)' ||
    fail "the core links more than its own libraries"
}

# Arguments go to CMake.
build_and_run_the_trainer() {
  cp -r "$source/tests/packaging/consumer" .
  cp "$source/examples/custom_trainer.cpp" consumer
  cmake -S consumer -B consumer/build "$@"
  cmake --build consumer/build --parallel "$(nproc)"
  says "$(consumer/build/custom_trainer "$source/LICENSE" 20 | tr '\n' ' ')" 'step 1: loss [56]\..*step 20: loss [23]\.'
}

# run_the_main_job PROGRAM [OPTION...]
run_the_main_job() {
  says "$("$1" train --model qwen3-tiny --data "$source/LICENSE" --seq 32 --batch 8 --steps 30 --lr 3e-3 \
    --mesh data=2 --quantization fp8_full --out model --json "${@:2}")" '"loss": ?[23]\.'
  "$1" convert --model model --out fp8 --weights fp8
  says "$("$1" generate --model fp8 --prompt The --max-tokens 3 --json)" '"ids": ?\[[0-9]+, ?[0-9]+, ?[0-9]+\]'
}

# From the copy that is installed, so that it can use nothing of the checkout.
build_and_run_the_custom_moe() {
  cmake -S "$1/share/doc/tessera/examples/custom_moe" -B moe -DCMAKE_PREFIX_PATH="$1"
  cmake --build moe
  says "$(moe/custom_moe train "$source/LICENSE" --steps 2 --mesh data=2,expert=2 --zero1 --recipe fp8_full)" 'step 2: [45]\.'
}

# cache_a_model CACHE ID FOLDER
cache_a_model() {
  local repository=$1/models--${2/\//--} commit=0123456789abcdef0123456789abcdef01234567
  mkdir -p "$repository"/{refs,snapshots}
  printf %s $commit >"$repository/refs/main"
  cp -r "$3" "$repository/snapshots/$commit"
}

installed() {
  cmake --install "$build" --prefix "$scratch/first" >/dev/null
  mv first moved
  ! grep -rF -e "$source/include" -e "$source/src" -e "$build" moved/lib*/cmake || fail "the package names the checkout"
  build_and_run_the_trainer -DCMAKE_PREFIX_PATH="$scratch/moved"
  run_the_main_job moved/bin/tessera
  build_and_run_the_custom_moe "$scratch/moved"
  says "$(cmake -S consumer -B lacking -DCMAKE_PREFIX_PATH="$scratch/moved" -DTESSERA_DNNL_LIBRARY= 2>&1)" \
    'libdnnl was not found'
}

archived() {
  cpack --config "$build/CPackConfig.cmake" -B packed
  mkdir unpacked
  tar -xf packed/tessera-*.tar.gz -C unpacked --strip-components 1
  build_and_run_the_trainer -DCMAKE_PREFIX_PATH="$scratch/unpacked"
  run_the_main_job unpacked/bin/tessera
  local manual=unpacked/share/doc/tessera
  says "$(cat $manual/docs/*.md)" '\]\(\.\./\.\./\.\./\.\./include/tessera/'
  [[ ! -d $build/reference/api || -f $manual/api/index.html ]] || fail "the archive lacks the API reference"
}

core() {
  cmake --install "$build" --prefix "$scratch/prefix" >/dev/null
  local options=(-DCMAKE_PREFIX_PATH="$scratch/prefix" "${without_file_libraries[@]}")
  cmake -S "$source/tests/packaging/core_consumer" -B core -DEXAMPLES="$scratch/prefix/share/doc/tessera/examples" \
    "${options[@]}"
  cmake --build core
  run_on_own_buffers core/own_fp8_buffers
  says "$(cmake -S "$source/tests/packaging/consumer" -B whole "${options[@]}" 2>&1)" 'OpenSSL was not found'
}

# It is also the build without MPI, CUDA and libcurl.
fetched() {
  git init --quiet --initial-branch main repository
  git --git-dir repository/.git --work-tree "$source" -C . add -- \
    "$source"/{CMakeLists.txt,cmake,include,src,examples,benchmarks}
  git -C repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --quiet -m tessera

  # First the core alone. The whole library then uses its objects.
  cp -r "$source/tests/packaging/consumer" .
  cp "$source/examples/own_fp8_buffers.cpp" consumer
  cmake -S consumer -B consumer/build -DTESSERA_URL="file://$scratch/repository" -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_DISABLE_FIND_PACKAGE_{MPI,CUDAToolkit}=ON -DTESSERA_CORE_ONLY=ON "${without_file_libraries[@]}"
  cmake --build consumer/build --parallel "$(nproc)"
  run_on_own_buffers consumer/build/own_fp8_buffers

  build_and_run_the_trainer -DTESSERA_CORE_ONLY=OFF -U'TESSERA_*_LIBRARY' -U'TESSERA_*_INCLUDE_DIR' \
    -DCMAKE_DISABLE_FIND_PACKAGE_{OpenSSL,Parquet}=OFF
  ! ldd consumer/build/custom_trainer | grep -E 'libmpi|libcurl|libcuda' || fail "it links what is not there"

  cmake -S consumer -B consumer/build -DTESSERA_BUILD_PROGRAMS=ON
  cmake --build consumer/build --parallel "$(nproc)" --target tessera-cli
  local program
  program=$(find consumer/build -type f -name tessera)
  # These kernels are not optimised, so the model is smaller.
  run_the_main_job "$program" --set={num_hidden_layers=1,hidden_size=32,intermediate_size=32,head_dim=8} --lr 1e-2 --batch 4
  says "$(OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 "$program" generate --model qwen3-tiny --mesh data=2 --prompt a 2>&1)" \
    'built without MPI'
  cache_a_model hub owner/name "$source/tests/data/models/qwen3"
  says "$(HF_HUB_CACHE=hub HF_HUB_OFFLINE='' "$program" plan --model owner/name 2>&1)" 'built without libcurl'
  says "$(HF_HUB_CACHE=hub HF_HUB_OFFLINE=1 "$program" plan --model owner/name --json)" '"fits": ?true'

  # A project that names no build type keeps none, and still gets fast kernels.
  cmake -S consumer -B consumer/build -DCMAKE_BUILD_TYPE= -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  grep -qx 'CMAKE_BUILD_TYPE:STRING=' consumer/build/CMakeCache.txt || fail "the build type was changed"
  says "$(grep '"command".*gemm/packed\.cpp' consumer/build/compile_commands.json)" ' -O3 '
  ! grep '"command".*custom_trainer' consumer/build/compile_commands.json | grep -E ' -(O|W|fopenmp)' ||
    fail "tessera's flags reach the consumer"
}

# Eigen's headers are in include/eigen3/Eigen or in include/Eigen. They are taken to the one where they are not.
moved_headers() {
  local elsewhere=$scratch/prefix/include object
  [[ $EIGEN == */eigen3 ]] || elsewhere+=/eigen3
  mkdir -p "$elsewhere"
  cp -rL "$EIGEN/Eigen" "$elsewhere"
  cmake -S "$source" -B build -DCMAKE_PREFIX_PATH="$scratch/prefix" -DCMAKE_IGNORE_PATH="$EIGEN" \
    -DTESSERA_BUILD_TESTS=OFF -DTESSERA_WITH_MPI=OFF -DTESSERA_CCACHE=OFF
  object=$(ninja -C build -t inputs own_operation | grep 'own_operation\.dir/.*\.o$')
  # Ninja would first build the library, which the object does not need.
  (cd build && eval "$(ninja -t commands -s "$object") -fsyntax-only -H" 2>headers) || fail "$(tail build/headers)"
  says "$(grep 'Eigen/Core$' build/headers)" "$elsewhere/Eigen/Core"
}

# On a Debian with no packages and no sudo, made of stand-ins that note how they were called.
without_root() {
  mkdir -p checkout tools
  cp -r "$source/scripts" checkout
  for tool in bash cat cp dirname grep mkdir nproc realpath; do ln -s "$(command -v $tool)" tools; done
  stand_in() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }
  stand_in tools/dpkg-query 'exit 1'
  stand_in tools/id 'echo 1000'
  run_build() { env -u CXX -u TESSERA_PACKAGES PATH="$scratch/tools" checkout/scripts/build 2>&1; }

  local output
  ! output=$(run_build) || fail "it builds with nothing"
  says "$output" 'apt-get install g\+\+ cmake .*libdnnl-dev'
  says "$output" 'micromamba'

  # shellcheck disable=SC2016
  stand_in cmake 'echo "cmake with $CXX in $CMAKE_PREFIX_PATH: $*"'
  # shellcheck disable=SC2016
  stand_in tools/micromamba 'echo "micromamba $*"; mkdir -p "$5/conda-meta" "$5/bin"; cp ../cmake "$5/bin"'
  mkdir checkout/build && echo "made for Debian" >checkout/build/CMakeCache.txt
  output=$(run_build) || fail "$output"
  says "$output" ' --fresh '
  says "$output" 'micromamba create .*--channel conda-forge .*onednn.*cxx-compiler'
  says "$output" 'cmake with .*/\.cache/conda/bin/c\+\+ in .*/\.cache/conda'
  output=$(run_build) || fail "$output"
  [[ $output != *micromamba* && $output == *"cmake with"* ]] || fail "it installs again: $output"
}

"$way"
