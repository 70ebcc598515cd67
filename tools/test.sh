#!/usr/bin/env bash
# Set up .venv if need be, and run the tests. Arguments go to pytest.
set -euo pipefail
extras=test
source "$(dirname "$0")/environment.sh"
cd "$root"
exec "$python" -m pytest --numprocesses auto --maxprocesses 4 "$@"
