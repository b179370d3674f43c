# A public job's logs and a copy of its record go in a folder that colleagues read, whatever the umask.

# The folder may have been cleared away since the submit, and its name taken by someone else.
locate_public() {
  [[ -n ${public_folder:-} ]] || return 0
  [[ -e $public_folder ]] || mkdir -m 755 "$public_folder" 2>/dev/null
  if [[ -d $public_folder && -O $public_folder && -w $public_folder && ! -L $public_folder ]]; then return; fi
  echo "gateway: $public_folder cannot be used on $HOSTNAME, so the logs stay private." >&2
  public_folder='' logs=${logs:+$here}
}

make_log_folder() {
  [[ -n $logs && ! -d $logs ]] || return 0
  if [[ -n ${public_folder:-} ]]; then
    (umask 022 && mkdir -p "$logs")
  else
    (umask 077 && mkdir -p "$logs")
  fi
}

# Without the words, which may name a secret or a private path.
publish_record() (
  umask 022
  while IFS= read -r line; do
    if [[ $line == '@ '* ]]; then printf '%s\n' "${line%% -- *}"; fi
  done <"$here/record" >"$public_folder/.record" && mv -fT "$public_folder/.record" "$public_folder/record"
) 2>/dev/null
