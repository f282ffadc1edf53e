#!/usr/bin/env bash
# install: fills .venv from requirements.txt, without resolving.
# pin:     regenerates requirements.txt from pyproject.toml.
# peers:   makes the environments of the simulators that the benchmark compares with.
set -euo pipefail
cd "$(dirname "$0")/.."

UV_VERSION=0.14.0
PYTHON="$(<.python-version)"
WHEELS=(--only-binary :all: --no-binary promise) # which is pure Python, and has no wheel

fail() {
  echo "error: $*" >&2
  exit 1
}

check_platform() {
  local platform glibc
  platform="$(uname -s) $(uname -m)"
  [[ $platform == "Linux x86_64" ]] ||
    fail "TensorFlow Federated exists only for Linux on x86-64, and this is $platform." \
      "Use WSL 2, or a linux/amd64 container."
  glibc="$(getconf GNU_LIBC_VERSION 2>/dev/null || echo 'another C library 0')"
  printf '2.31\n%s\n' "${glibc##* }" | sort --check=quiet --version-sort ||
    fail "TensorFlow Federated needs glibc 2.31 or newer, and this system has ${glibc% 0}."
}

find_uv() {
  uv="$(command -v uv || echo .tools/bin/uv)"
  [[ -x $uv ]] && return
  command -v python3 >/dev/null || fail "Set-up needs uv, or any python3 with which to fetch it."
  python3 -m venv .tools ||
    fail "python3 cannot make a virtual environment. Install python3-venv, or uv."
  .tools/bin/pip install --quiet "uv==$UV_VERSION"
}

# Makes the environment $1, unless it is there and has this Python already.
environment() {
  "$1/bin/python" --version 2>/dev/null | grep --quiet --fixed-strings " $PYTHON." && return
  # uv takes a Python that is already here, and otherwise fetches one.
  "$uv" venv --quiet --clear --python "$PYTHON" "$1" ||
    fail "TensorFlow needs Python $PYTHON, and none could be found or fetched."
}

install() {
  environment .venv
  "$uv" pip install --quiet --python .venv --no-deps --compile-bytecode "${WHEELS[@]}" \
    --no-binary tff-fedopt --requirements requirements.txt --editable .
}

pin() {
  local pins
  pins="$("$uv" pip compile pyproject.toml --extra dev --extra hub --no-header --no-annotate "${WHEELS[@]}" \
    --python-version "$PYTHON" --python-platform x86_64-manylinux_2_31)"
  printf '%s\n' "# Made by \`make requirements\`. Install with --no-deps: TFF's own pins cannot be met." \
    "$pins" >requirements.txt
  grep --only-matching --extended-regexp '[a-z-]+==[0-9.]+' tff_fedopt/support/installation.py \
    >>requirements.txt
}

peers() {
  environment .peers/torch
  "$uv" pip install --quiet --python .peers/torch "${WHEELS[@]}" torch==2.16.0 scipy packaging \
    absl-py attrs dm-tree mpmath multiprocess prv-accountant peft==0.22.0 transformers==5.27.1
  # pfl declares an older Python, and pins an accountant that the benchmark never calls.
  "$uv" pip install --quiet --python .peers/torch --no-deps pfl==0.6.0 dp-accounting==0.5.1
  environment .peers/fedjax
  "$uv" pip install --quiet --python .peers/fedjax "${WHEELS[@]}" \
    fedjax==0.0.17 jax==0.12.2 dm-haiku==0.0.17 optax==0.2.9
}

check_platform
find_uv
"$1"
