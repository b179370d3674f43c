# shellcheck shell=bash
# What inside/bin/start-login2 adds to the login host: an NFS server, and a kernel with the real NFS client.

fill_root() {
  bootstrap --variant=extract "${WITHOUT_DOCS[@]}" \
    --include=user-mode-linux,kmod,nfs-common,libvdeplug2t64,nfs-ganesha,nfs-ganesha-vfs trixie "$1"
}
