# shellcheck shell=bash
# /tmp and /dev/shm are noexec, alice uses tcsh, and Apptainer is a module that only compute nodes can load.
mount -o remount,bind,noexec /tmp
mount -o remount,noexec /dev/shm
usermod --shell /usr/bin/tcsh alice
mkdir -p /usr/local/apptainer/bin
mv /usr/bin/{apptainer,singularity} /usr/local/apptainer/bin/
ln -s /etc /var /usr/lib /usr/libexec /usr/local/apptainer/
if [[ $HOSTNAME == login ]]; then chmod 700 /usr/local/apptainer; fi
printf '%s\n' '#%Module' 'prepend-path PATH /usr/local/apptainer/bin' 'setenv APPTAINER_BIND /etc/cluster:/site:ro' \
  'setenv APPTAINERENV_FROM_MODULE yes' >/usr/share/modules/modulefiles/apptainer
