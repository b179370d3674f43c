# A public job's logs and a copy of its record go in a folder that colleagues read, whatever the umask.

declare gw_public_folder

# The folder may have been cleared away since the submit, and its name taken by someone else.
gw_locate_public() {
  [[ -n ${gw_public_folder:-} ]] || return 0
  [[ -e $gw_public_folder ]] || mkdir -m 755 "$gw_public_folder" 2>/dev/null
  if [[ -d $gw_public_folder && -O $gw_public_folder && -w $gw_public_folder && ! -L $gw_public_folder ]]; then return; fi
  echo "gateway: $gw_public_folder cannot be used on $HOSTNAME, so the logs stay private." >&2
  gw_public_folder='' gw_logs=${gw_logs:+$gw_here}
}

gw_make_log_folder() {
  [[ -n $gw_logs && ! -d $gw_logs ]] || return 0
  if [[ -n ${gw_public_folder:-} ]]; then
    (umask 022 && mkdir -p "$gw_logs")
  else
    (umask 077 && mkdir -p "$gw_logs")
  fi
}

# Without the messages, which may name a secret or a private path.
gw_publish_record() (
  local line
  umask 022
  while IFS= read -r line; do
    if [[ $line == '@ '* ]]; then printf '%s\n' "${line%% -- *}"; fi
  done <"$gw_here/record" >"$gw_public_folder/.record" && mv -fT "$gw_public_folder/.record" "$gw_public_folder/record"
) 2>/dev/null
