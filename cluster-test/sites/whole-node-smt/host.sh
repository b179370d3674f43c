# shellcheck shell=bash
mknod -m 666 /dev/kfd c 1 3
