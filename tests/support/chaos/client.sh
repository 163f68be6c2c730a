#!/bin/sh
# Creates volumes and deletes most of them, through each server in turn, and logs the results:
# client.sh NOTES URL...
notes=$1
shift

request_change() {
    echo "asked $1 made-$2" >>"$notes/changes"
    berth volume "$1" "made-$2" --timeout 3s && echo "done $1 made-$2" >>"$notes/changes"
}

number=0
while :; do
    for BERTH_ADDR; do
        export BERTH_ADDR
        number=$((number + 1))
        request_change create "$number"
        [ $((number % 10)) = 0 ] || [ "$number" = 1 ] || request_change delete $((number - 1))
        sleep 0.2
    done
done
