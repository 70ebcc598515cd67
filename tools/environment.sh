# Source this to get $python, an interpreter with speechtask installed.
# It makes .venv in the checkout and installs into it, once for each version of pyproject.toml.
# Set SPEECHTASK_PYTHON to use an environment of your own, and `extras` (such as "test") to install more.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${SPEECHTASK_PYTHON:-$root/.venv/bin/python}

if [ -z "${SPEECHTASK_PYTHON:-}" ]; then
    installed=$root/.venv/installed-${extras:-core}-$({ echo "$root"; cat "$root/pyproject.toml"; } | cksum | cut -d' ' -f1)
    if [ ! -e "$installed" ]; then
        echo "Installing speechtask into $root/.venv" >&2
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
            echo "error: speechtask needs python3 to be Python 3.10 or later" >&2
            exit 2
        fi
        [ -x "$root/.venv/bin/pip" ] || python3 -m venv "$root/.venv"
        "$python" -m pip install --editable "$root${extras:+[$extras]}" >&2
        touch "$installed"
    fi
fi
