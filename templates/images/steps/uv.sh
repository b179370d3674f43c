# Runs in the image, in the project's folder. The arguments choose the extras and groups.
set -e
export UV_PROJECT_ENVIRONMENT=/opt/uv-env UV_PYTHON_INSTALL_DIR=/opt/uv-python UV_PYTHON_PREFERENCE=system
export UV_CACHE_DIR=/gateway/cache/uv UV_LINK_MODE=copy UV_COMPILE_BYTECODE=1 UV_NO_PROGRESS=1

if /gateway/uv --version 2>/dev/null; then
  uv=/gateway/uv
elif ! uv=$(command -v uv); then
  python3 -c 'import pip' 2>/dev/null ||
    { echo 'This image has neither uv nor pip to fetch it. Choose one like python:3.13-slim.' && exit 1; }
  tools=$(mktemp -d) uv=$tools/bin/uv
  trap 'rm -rf "$tools"' EXIT
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --cache-dir /gateway/cache/pip --target "$tools" uv
fi

# uv does not read pip's settings, where most sites name their mirror.
mirror=${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-${PIP_INDEX_URL:-}}}
if [ -n "${PIP_TRUSTED_HOST:-}" ]; then export UV_INSECURE_HOST="${UV_INSECURE_HOST:-$PIP_TRUSTED_HOST}"; fi
if [ -n "${PIP_CERT:-}" ]; then export SSL_CERT_FILE="${SSL_CERT_FILE:-$PIP_CERT}"; fi
mirrored() { if [ -n "$mirror" ]; then UV_DEFAULT_INDEX=$mirror "$uv" "$@"; else "$uv" "$@"; fi; }

mirrored venv --quiet --allow-existing "$UV_PROJECT_ENVIRONMENT"
# uv would call a lock outdated that was made with another index than the one that it is told of.
(unset UV_DEFAULT_INDEX UV_INDEX_URL UV_INDEX UV_EXTRA_INDEX_URL && "$uv" lock --check --offline) 2>/dev/null ||
  { is_unchecked=yes && mirrored export --locked --quiet >/dev/null 2>&1 && is_unchecked=''; } || :
if [ -n "${is_unchecked:-}" ]; then
  # Where the metadata is dynamic, the check builds the package. That has now left its build tools in the cache.
  (unset UV_DEFAULT_INDEX UV_INDEX_URL UV_INDEX UV_EXTRA_INDEX_URL && "$uv" lock --check --offline) 2>/dev/null ||
    mirrored lock --check ||
    { echo 'uv.lock does not pass its check. If it is out of date, run "uv lock".' && exit 1; }
fi

# The lock names each file by an address that this site may not reach. The mirror has the same files, with the same hashes.
if [ -n "$mirror" ]; then
  "$uv" export --frozen --quiet --no-emit-local "$@" |
    mirrored pip install --python "$UV_PROJECT_ENVIRONMENT" --no-deps --requirements - ||
    echo 'The mirror does not have them all, so they come from where uv.lock says.'
fi
(unset SETUPTOOLS_SCM_PRETEND_VERSION PDM_BUILD_SCM_VERSION && mirrored sync --frozen --no-install-local "$@")
mirrored sync --frozen "$@"
