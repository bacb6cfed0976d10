#!/bin/sh
# hosts.sh N COMMAND...: runs the command beside hosts 10.9.0.1 to 10.9.0.N, each a network namespace on one
# bridge. Call it in network and mount namespaces of its own. hosts.sh HOST WORDS... is then like ssh.
set -e
case $1 in
10.9.*)
    host=$1
    shift
    exec ip netns exec "$host" unshare -u sh -c "hostname host${host##*.}; $*"
    ;;
esac
mount -t tmpfs none /run
ip link set lo up
ip link add switch type bridge
ip address add 10.9.0.254/24 dev switch
ip link set switch up
for i in $(seq "$1"); do
    ip netns add "10.9.0.$i"
    ip link add "port$i" type veth peer name wire netns "10.9.0.$i"
    ip link set "port$i" master switch up
    ip -n "10.9.0.$i" address add "10.9.0.$i/24" dev wire
    ip -n "10.9.0.$i" link set wire up
    ip -n "10.9.0.$i" link set lo up
done
shift
exec "$@"
