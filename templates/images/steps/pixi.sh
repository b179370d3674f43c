# Runs in the image, in the project's folder. The argument names the environment.
set -e
export PIXI_HOME=/gateway/host/pixi PIXI_CACHE_DIR=/gateway/cache/pixi PIXI_NO_PROGRESS=true
export CONDA_OVERRIDE_CUDA=99.0 # The job's node has the GPU, and this one need not.

if /gateway/pixi --version 2>/dev/null; then
  pixi=/gateway/pixi
elif ! pixi=$(command -v pixi); then
  echo 'pixi is neither in this image nor on this host, and could not be fetched. Install it here, or use the image ghcr.io/prefix-dev/pixi.'
  exit 1
fi

"$pixi" config set --local detached-environments /opt/pixi-env
"$pixi" install --locked --environment "$1" ||
  { echo 'If pixi.lock is out of date, run "pixi lock".' && exit 1; }
# PATH is set at the start of a job, after the image's own.
"$pixi" shell-hook --frozen --shell bash --environment "$1" >/opt/pixi-env/hook
grep -E '^(export |\. )' /opt/pixi-env/hook | grep -Ev '^export (PATH|PS1|PIXI_(EXE|PROMPT|IN_SHELL))=|completion' >/opt/pixi-env/activate.sh
eval "$(grep '^export CONDA_PREFIX=' /opt/pixi-env/hook)"
ln -s "$CONDA_PREFIX" /opt/pixi-env/active
rm /opt/pixi-env/hook
