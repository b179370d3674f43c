# Makes JSON of any bytes.

# A run of ASCII, or one other character, for a regular expression in the C locale.
gw_utf8=$'[\x01-\x7f]+|[\xc2-\xdf][\x80-\xbf]|(\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]'
gw_utf8+=$'|(\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}'

# gw_escape_for_json TEXT [STAND-IN]: sets text. A byte that is not UTF-8 becomes the stand-in, or else \udcXX, which is how
# Python reads it in a file's name.
gw_escape_for_json() {
  local LC_ALL=C rest=${1//\\/\\\\} code control
  rest=${rest//\"/\\\"} text=''
  for code in {1..31}; do
    [[ $rest == *[[:cntrl:]]* ]] || break
    printf -v code %02x "$code"
    printf -v control %b "\\x$code"
    rest=${rest//"$control"/\\u00$code}
  done
  while [[ -n $rest ]]; do
    if [[ $rest =~ ^($gw_utf8)+ ]]; then
      text+=${BASH_REMATCH[0]} rest=${rest:${#BASH_REMATCH[0]}}
    else
      printf -v code %d "'${rest:0:1}"
      printf -v code %02x $((code & 255))
      text+=${2:-\\udc$code} rest=${rest:1}
    fi
  done
}
