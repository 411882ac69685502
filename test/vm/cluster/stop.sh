# Ends the guest's cluster and removes all that it made. It is safe to run when there is none.
set -u

# The pods are killed first, so that containerd's shims can still reap them.
systemctl stop cluster-kubelet.service 2>/dev/null
for pods in /sys/fs/cgroup/kubepods.slice /sys/fs/cgroup/kubepods; do
	[ -d $pods ] || continue
	echo 1 >$pods/cgroup.kill
	while grep -qs 'populated 1' $pods/cgroup.events; do sleep 0.2; done
done
systemctl stop 'cluster-*.service' kubepods.slice 2>/dev/null
systemctl reset-failed 'cluster-*.service'
[ ! -d /sys/fs/cgroup/kubepods ] || find /sys/fs/cgroup/kubepods -depth -type d -delete

cut -d ' ' -f 2 /proc/mounts | grep -E '^/(run/cluster|var/lib/cluster|var/lib/kubelet)/' | sort -r | xargs -r umount --lazy
rm -rf --one-file-system /run/systemd/system/cluster-*.service /run/cluster /var/lib/cluster /var/lib/kubelet \
	/dev/shm/cluster-etcd /var/log/pods /var/log/containers /run/memkiller-kubernetes /var/lib/memkiller-kubernetes

if [ -e /sys/class/net/cluster0 ]; then
	ip link delete cluster0
	iptables -D FORWARD -s 10.244.0.0/16 -d 10.244.0.0/16 -j ACCEPT
	nft destroy table ip kube-proxy
	nft destroy table ip6 kube-proxy
fi
! [ -e /run/cluster ] && ! [ -e /var/lib/cluster ] && ! [ -e /var/lib/kubelet ]
