# shellcheck shell=bash
# Lightning on Debian's PyTorch, JAX, Ray and Dask, all for CPUs.

fill_root() {
  bootstrap --variant=essential --include=python3-torch,python3-pip,python-is-python3,ca-certificates,procps \
    "${WITHOUT_DOCS[@]}" --dpkgopt='path-exclude=/usr/include/*' --dpkgopt='path-exclude=*.a' trixie "$1"
  # Debian builds PyTorch without libuv.
  sed -i 's/"USE_LIBUV", "1"/"USE_LIBUV", "0"/' "$1/usr/lib/python3/dist-packages/torch/distributed/rendezvous.py"
  prepare_pip "$1"
  chroot "$1" pip install --break-system-packages --no-cache-dir lightning jax ray 'dask[distributed]'
}
