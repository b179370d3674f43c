# shellcheck shell=bash
touch /etc/cluster/asleep
