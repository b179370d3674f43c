# shellcheck shell=bash
# Debian's Chromium, for tests/browser.

fill_root() {
  bootstrap --variant=essential --include=chromium-headless-shell,fonts-inter,fonts-dejavu-core "${WITHOUT_DOCS[@]}" trixie "$1"
}
