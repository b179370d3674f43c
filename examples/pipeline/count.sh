# shellcheck shell=sh
wc -w <"$1"
