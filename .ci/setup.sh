# Sourced by the checks beside it. They run as root on Debian 12.
set -euo pipefail
cd "$(dirname "$0")/.."
work="${EDGEQ_CI_DIR:-${TMPDIR:-/tmp}/edgeq-ci}/$(basename "$0")"
mkdir -p "$work"
export PIP_DISABLE_PIP_VERSION_CHECK=1 DEBIAN_FRONTEND=noninteractive

debian_packages() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    apt-get -qq update
    apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@" >/dev/null
}

# Debian's Python 3.11 is the last that tflite-runtime has wheels for.
make_venv() {
    debian_packages python3-venv
    /usr/bin/python3 -m venv "$work/venv"
    python="$work/venv/bin/python"
    "$python" -m pip install -qq pytest packaging
}

install_for() {
    local machine=$1
    shift
    "$python" .ci/requirements.py "$machine" >"$work/$machine.txt"
    "$python" -m pip install -qq -r "$work/$machine.txt" "$@"
}
