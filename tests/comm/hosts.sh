#!/usr/bin/env bash
# Usage: hosts.sh N PROGRAM [ARG...]
# Runs a program on the switch of a private network of N hosts, all of which end with it. Each host
# has its own network, name and shared memory. Needs hostname, iproute2, util-linux and user namespaces,
# unless N is 0: the program then just runs here.
#
# The program finds the hosts' addresses in TEST_HOSTS, and this script in TEST_HOSTS_SHELL:
#   hosts.sh ADDRESS COMMAND...   Runs a command on a host, as ssh would.
#   hosts.sh --port I SETTING...  Changes host I's port of the switch, as `ip link set` would.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
# Set aside for documentation, so it is no real machine's.
network=192.0.2

on_host() { nsenter --target "$1" --net --uts --ipc --mount --wd="$PWD" "${@:2}"; }

# UCX finds its interfaces in /sys, which shows those of the namespace that mounted it.
set_up="mount -t sysfs sysfs /sys && mount -t tmpfs tmpfs /dev/shm && ip link set lo up"

case $1 in
  0)
    exec "${@:2}"
    ;;
  --port)
    [[ $TEST_HOSTS ]]
    exec nsenter --target 1 --net ip link set "port$2" "${@:3}"
    ;;
  "$network".*)
    read -ra holders <<<"$TEST_HOSTS_HOLDERS"
    on_host "${holders[${1##*.} - 1]}" sh -c "${*:2}"
    ;;
  --inside)
    if (($$ != 1)) || [[ $(ip -oneline address show) ]]; then
      echo "$0: --inside is for new namespaces only" >&2
      exit 2
    fi
    sh -c "$set_up"
    ip link add switch type bridge
    ip address add "$network.254/24" dev switch
    ip link set switch up
    holders=() addresses=()
    for ((i = 0; i < $2; ++i)); do
      # A host lasts as long as its first process.
      read -r holder < <(unshare --net --uts --ipc --mount sh -c 'echo $$ && exec sleep infinity')
      holders+=("$holder") addresses+=("$network.$((i + 1))")
      ip link add "port$i" type veth peer name wire netns "$holder"
      ip link set "port$i" master switch up
      on_host "$holder" sh -c "$set_up && hostname host$i &&
        ip address add ${addresses[i]}/24 dev wire && ip link set wire up"
    done
    for holder in "${holders[@]}"; do
      until [[ $(on_host "$holder" ip link show wire) == *"state UP"* ]]; do sleep 0.05; done
    done
    # Launchers name their folders by process ids, which another such network has too.
    TMPDIR=/dev/shm TEST_HOSTS=$(IFS=, && echo "${addresses[*]}") TEST_HOSTS_HOLDERS="${holders[*]}" \
      TEST_HOSTS_SHELL=$(realpath "${BASH_SOURCE[0]}") "${@:3}"
    ;;
  *)
    exec unshare --user --map-root-user --net --mount --pid --fork --kill-child --mount-proc \
      "${BASH_SOURCE[0]}" --inside "$@"
    ;;
esac
