# shellcheck shell=bash
if [[ $HOSTNAME != login ]]; then mount -o remount,bind,ro /home; fi
