#!/usr/bin/env bash
# The English scorer: learns the five experts' scores of speechocean762 (OpenSLR 101).
source "$(dirname "$0")/../../TEMPLATE/stages.sh"

flag url https://www.openslr.org/resources/101/speechocean762.tar.gz "the corpus archive"

prepare_data() {
    [ -n "$corpus" ] || download "$url" "$work_dir/downloads/speechocean762"
    "$python" "$recipe/local/data.py" "${corpus:-$work_dir/downloads/speechocean762}" "$data"
}

run_recipe "$@"
