# Sourced by demo and test: makes .venv if need be, and installs this checkout into it.
cd "$(dirname "$0")/.."
export PIP_DISABLE_PIP_VERSION_CHECK=1

system_install() {
    echo "Installing $* from the system's packages." >&2
    if command -v pkg >/dev/null && [ -n "${TERMUX_VERSION:-}" ]; then
        pkg install -y "$@"
    elif command -v apt-get >/dev/null; then
        as_root=$([ "$(id -u)" = 0 ] || echo sudo)
        $as_root apt-get -qq update
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "$@" >/dev/null
    else
        echo "No apt-get here. Install $* with your package manager." >&2
        return 1
    fi
}

install_edgeq() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10) and "edgeq needs Python 3.10 or newer.")'
    python3 -c 'import ensurepip' 2>/dev/null || system_install python3-venv
    # Termux's NumPy and runtime come from pkg, so its environment must see them.
    [ -x .venv/bin/pip ] || python3 -m venv ${TERMUX_VERSION:+--system-site-packages} .venv
    if ! cmp -s pyproject.toml ".venv/installed$1"; then
        echo "Installing edgeq into .venv." >&2
        .venv/bin/pip install -q -e ".$1"
        cp pyproject.toml ".venv/installed$1"
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
