# shellcheck shell=bash

# prepare_pip ROOT: lets pip in ROOT reach the index the way this machine does. Proxy and PIP_ variables are inherited.
prepare_pip() {
  local root=$1 config bundle trusted
  cp -L --remove-destination /etc/resolv.conf /etc/hosts "$root/etc/"
  for config in /etc/pip.conf ~/.pip/pip.conf ~/.config/pip/pip.conf "${PIP_CONFIG_FILE:-}"; do
    if [[ -f $config ]]; then cp "$config" "$root/etc/pip.conf"; fi
  done
  bundle=/etc/ssl/certs/ca-certificates.crt
  for trusted in $bundle "${SSL_CERT_FILE:-}" "${REQUESTS_CA_BUNDLE:-}" "${PIP_CERT:-}"; do
    if [[ -f $trusted ]]; then cat "$trusted" >>"$root$bundle"; fi
  done
  unset PIP_CONFIG_FILE PIP_FIND_LINKS PYTHONPATH PYTHONHOME TMPDIR
  export PIP_CERT=$bundle SSL_CERT_FILE=$bundle REQUESTS_CA_BUNDLE=$bundle CURL_CA_BUNDLE=$bundle
}
