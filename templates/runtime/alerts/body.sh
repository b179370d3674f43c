# The body of a webhook. The gateway calls this too, so an alert looks the same whoever sends it.

gw_longest_alert=900 # Discord takes 2,000 characters, and escapes may double the text.

# Reads a URL, the text, the command to type next and a JSON object of fields, each ended by a NUL. Prints the body.
gw_alert_body() {
  local LC_ALL=C given words text sign slack discord card=''
  mapfile -d '' -t given
  words=${given[1]:0:gw_longest_alert}${given[2]:+ Next: ${given[2]}}
  # Slack reads <...> as a link or a mention, and Discord reads Markdown.
  slack=${words//&/"&amp;"} slack=${slack//</"&lt;"} slack=${slack//>/"&gt;"} discord=$words
  for sign in \\ '*' _ '~' '`' '|' '[' '<'; do discord=${discord//"$sign"/"\\$sign"}; done
  gw_escape_for_json "$slack" '?' && slack=$text
  gw_escape_for_json "$discord" '?' && discord=$text
  # A workflow of Teams needs a card under "attachments", which means something else to the other two.
  if [[ ${given[0]} == */workflows/*/triggers/* ]]; then
    gw_escape_for_json "$words" '?'
    card='"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": {"type": "AdaptiveCard", '
    card+='"version": "1.2", "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": "'$text'"}]}]}}], '
  fi
  printf '{"text": "%s", "mrkdwn": false, "content": "%s", "allowed_mentions": {"parse": []}, %s%s' "$slack" "$discord" "$card" "${given[3]#\{}"
}
