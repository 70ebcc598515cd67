#!/usr/bin/env bash
# Set up .venv if need be, and run the tests. Arguments go to pytest.
set -euo pipefail
extras=test
source "$(dirname "$0")/environment.sh"
# The tests compare with these toolkits' models. Their own pins would replace torch, so the test extra lists what they need.
if [ -z "${SPEECHTASK_PYTHON:-}" ]; then
    "$python" -m pip install --quiet --no-deps espnet==202511 funasr==1.4.16 >&2
fi
cd "$root"
exec "$python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
