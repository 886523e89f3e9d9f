#!/bin/sh
# Usage: archives.sh COMMAND STUDY...
# Runs each shipped study, replaces its committed archive, and points the pages at the new one.
set -eu
command=$1
shift
for study in "$@"; do
    "$command" run "$study" --no-figures
    new=$("$command" archive "results/$study" | tail -n 1)
    for old in "results/archive/$study"/*; do
        [ "$(basename "$old")" = "$(basename "$new")" ] || rm -r "$old"
    done
    for page in README.md "studies/$study.md"; do
        sed "s|archive/$study/[^/)]*|archive/$study/$(basename "$new")|g" "$page" > "$page.new"
        mv "$page.new" "$page"
    done
done
