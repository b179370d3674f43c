# shellcheck shell=bash
# TensorFlow (CPU), which Debian does not package.

fill_root() {
  bootstrap --variant=essential --include=python3-pip,python-is-python3,ca-certificates,libstdc++6 \
    "${WITHOUT_DOCS[@]}" trixie "$1"
  prepare_pip "$1"
  chroot "$1" pip install --break-system-packages --no-cache-dir --no-compile tensorflow-cpu==2.20.0
}
