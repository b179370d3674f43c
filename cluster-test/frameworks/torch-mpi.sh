# shellcheck shell=bash
# Debian's PyTorch (CPU) and Open MPI. One image, because that PyTorch needs Open MPI anyway.

fill_root() {
  bootstrap --variant=essential --include=python3-torch,python3-numpy,python3-mpi4py,openmpi-bin,python-is-python3 \
    "${WITHOUT_DOCS[@]}" --dpkgopt='path-exclude=/usr/include/*' --dpkgopt='path-exclude=/usr/lib/libtorch-test/*' \
    --dpkgopt='path-exclude=*.a' trixie "$1"
  # Debian builds PyTorch without libuv, yet leaves it the default, and torchrun has no option to turn it off.
  local distributed=$1/usr/lib/python3/dist-packages/torch/distributed
  sed -i 's/"USE_LIBUV", "1"/"USE_LIBUV", "0"/; s/is_master=False,/& use_libuv=False,/' "$distributed/rendezvous.py"
  sed -i 's/multi_tenant=True,/& use_libuv=False,/' "$distributed/elastic/rendezvous/static_tcp_rendezvous.py"
}
