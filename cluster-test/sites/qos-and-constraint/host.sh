# shellcheck shell=bash
# crontab is forbidden, and slurm.conf offers scrontab.
echo root >/etc/cron.allow
