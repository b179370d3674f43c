# shellcheck shell=bash
# Debian's PyTorch (CPU) and Open MPI. One image, because that PyTorch needs Open MPI anyway.

fill_root() {
  bootstrap --variant=essential --include=python3-torch,python3-numpy,python3-mpi4py,openmpi-bin,python-is-python3 \
    "${WITHOUT_DOCS[@]}" --dpkgopt='path-exclude=/usr/include/*' --dpkgopt='path-exclude=/usr/lib/libtorch-test/*' \
    --dpkgopt='path-exclude=*.a' trixie "$1"
}
