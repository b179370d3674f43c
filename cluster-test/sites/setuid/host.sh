# shellcheck shell=bash
# Apptainer is setuid and has the kernel mount images. Nobody has subordinate ids, and /proc hides other users.
libexec=$(apptainer buildcfg | sed -n 's/^LIBEXECDIR=//p')/apptainer/bin
install -m 4755 "$libexec/starter" "$libexec/starter-suid"
ln -s /usr/bin/mksquashfs "$libexec/" # Apptainer's own packages bring one.
printf 'allow setuid-mount %s = yes\n' squashfs extfs >>/etc/apptainer/apptainer.conf
sed -i 's/^allow user ns = .*/allow user ns = no/' /etc/apptainer/apptainer.conf
: >/etc/subuid
rm -f /usr/bin/fakeroot*
mknod /dev/loop-control c 10 237
for number in {0..255}; do mknod "/dev/loop$number" b 7 "$number"; done
mount -o remount,hidepid=2 /proc
