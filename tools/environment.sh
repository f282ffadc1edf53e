#!/usr/bin/env bash
# install: fills .venv from requirements.txt, without resolving.
# pin:     regenerates requirements.txt from pyproject.toml.
# peers:   makes the environments of the simulators that the benchmark compares with.
set -euo pipefail
cd "$(dirname "$0")/.."

UV_VERSION=0.14.0
TFF=tensorflow-federated==0.87.0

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

install() {
  # uv takes a Python 3.11 that is already here, and otherwise fetches one.
  [[ -x .venv/bin/python ]] || "$uv" venv --python 3.11 .venv ||
    fail "TensorFlow Federated needs Python 3.11, and none could be found or fetched."
  "$uv" pip install --quiet --python .venv --no-deps --compile-bytecode \
    --requirements requirements.txt --editable .
}

pin() {
  local pins
  pins="$("$uv" pip compile pyproject.toml --extra dev --no-header --no-annotate \
    --python-version 3.11 --python-platform x86_64-manylinux_2_31)"
  printf '%s\n' "# Made by \`make requirements\`. Install with --no-deps: TFF's own pins cannot be met." \
    "$pins" "$TFF" >requirements.txt
}

peers() {
  [[ -x .peers/torch/bin/python ]] || "$uv" venv --seed --python 3.11 .peers/torch
  .peers/torch/bin/pip install --quiet torch==2.13.0 pfl==0.6.0
  [[ -x .peers/fedjax/bin/python ]] || "$uv" venv --python 3.12 .peers/fedjax
  "$uv" pip install --quiet --python .peers/fedjax \
    fedjax==0.0.17 jax==0.12.2 dm-haiku==0.0.17 optax==0.2.9
}

check_platform
find_uv
"$1"
