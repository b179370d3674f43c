# shellcheck shell=bash
sacctmgr --immediate add account staff
