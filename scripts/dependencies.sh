# shellcheck shell=bash
# Read by the scripts that build, from the root of the checkout.

# Makes compilers and CMake prefer the libraries in a conda folder, and programs find them when they run.
use_conda_libraries() {
  export CMAKE_PREFIX_PATH=$1${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export LDFLAGS="-L\"$1/lib\" -Wl,-rpath,\"$1/lib\" ${LDFLAGS:-}"
}

# Provides what `build` or `test` needs: Debian's packages, or where those cannot be installed, conda-forge's in
# .cache/conda. TESSERA_PACKAGES=debian, conda or none makes that choice.
provide() {
  local prefix=$PWD/.cache/conda from=${TESSERA_PACKAGES:-} status=0
  [[ -n $from || ! -d $prefix/conda-meta ]] || from=conda
  case $from in
    none) return ;;
    debian) scripts/install-packages "$@" ;;
    conda) scripts/install-from-conda "$prefix" "$@" ;;
    '')
      scripts/install-packages "$@" || status=$?
      if ((status != 0)) && scripts/install-from-conda "$prefix" "$@"; then
        from=conda
      elif ((status != 0 && status != 3)); then # On another system, they may well be there.
        return 1
      fi
      ;;
    *) echo "TESSERA_PACKAGES is '$from', not debian, conda or none." >&2 && return 2 ;;
  esac
  [[ $from == conda && $PATH != "$prefix/bin":* ]] || return 0
  use_conda_libraries "$prefix"
  export PATH=$prefix/bin:$PATH CXX=${CXX:-$prefix/bin/c++}
}

# Whether a build folder can be kept. One that was made before conda-forge came into use would mix two sets of libraries.
is_configured() {
  local prefix=$PWD/.cache/conda
  [[ -f $1/CMakeCache.txt ]] && { [[ $PATH != "$prefix/bin":* ]] || grep -qF "$prefix/" "$1/CMakeCache.txt"; }
}
