# shellcheck shell=bash
# Debian's MPICH with no compiler: the library, and a Python that calls it through ctypes.

fill_root() {
  bootstrap --variant=essential --include=libmpich12,python3 "${WITHOUT_DOCS[@]}" bookworm "$1"
}
