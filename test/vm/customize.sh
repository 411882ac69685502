#!/bin/sh
# Turns a fresh Debian tree into a guest. Runs inside the tree, at the end of mmdebstrap.
set -eu

echo guest >/etc/hostname
echo '127.0.0.1 localhost guest' >/etc/hosts
echo '/dev/vda / ext4 rw,noatime,nobarrier 0 0' >/etc/fstab
useradd --create-home --shell /bin/bash app

cat >/etc/systemd/system/guest-network.service <<'UNIT'
[Unit]
Description=Address on QEMU's private network
Requires=sys-subsystem-net-devices-eth0.device
After=sys-subsystem-net-devices-eth0.device
Before=ssh.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'ip address add 10.0.2.15/24 dev eth0 && ip link set eth0 up'

[Install]
WantedBy=multi-user.target
UNIT

# Without PAM a login starts no user manager, which takes seconds under emulation.
cat >/etc/ssh/sshd_config.d/guest.conf <<'CONF'
UsePAM no
PasswordAuthentication no
CONF

mkdir -p /etc/systemd/journald.conf.d /etc/systemd/system/ssh.service.d
cat >/etc/systemd/journald.conf.d/guest.conf <<'CONF'
[Journal]
Storage=volatile
RuntimeMaxUse=512M
RuntimeMaxFileSize=128M
RateLimitBurst=0
Compress=no
CONF
# Scenarios run below sshd, and must outlive the ones that exhaust the guest's memory.
printf '[Service]\nOOMPolicy=continue\n' >/etc/systemd/system/ssh.service.d/guest.conf

# Nothing runs unless a scenario starts it: emulated CPU is what the suite is short of.
rm -f /etc/systemd/system/*.wants/* /etc/rc?.d/S* /var/lib/man-db/auto-update
systemctl enable guest-network.service ssh.service
systemctl mask getty-static.service serial-getty@.service systemd-tmpfiles-clean.timer \
	systemd-random-seed.service systemd-binfmt.service systemd-hwdb-update.service \
	systemd-journal-catalog-update.service ldconfig.service

# Every daemon-reload runs every generator.
mkdir -p /etc/systemd/system-generators
for generator in /lib/systemd/system-generators/*; do
	name=${generator##*/}
	[ "$name" = systemd-fstab-generator ] || ln -s /dev/null "/etc/systemd/system-generators/$name"
done

# No released Debian has Sidekiq 8. Its gems are plain Ruby, so those of the next release run here.
if grep -q '^VERSION_CODENAME=trixie' /etc/os-release; then
	work=/tmp/sidekiq8
	mkdir -p $work/lists/partial
	sed -n '1s/ trixie / forky /p' /etc/apt/sources.list >$work/sources.list
	# The index of an unreleased suite expires within a week, and a caching mirror may be older. It is still signed.
	next_release() {
		apt-get -qq -o Dir::Etc::SourceList=$work/sources.list -o Dir::State::Lists=$work/lists \
			-o Dir::Cache=$work -o APT::Sandbox::User=root -o Acquire::Check-Valid-Until=false "$@"
	}
	next_release update --error-on=any
	(cd $work && next_release download ruby-sidekiq ruby-redis-client ruby-connection-pool)
	for package in $work/*.deb; do dpkg-deb --extract "$package" /opt/sidekiq8; done
	rm -r $work
fi

printf 'MODULES=list\nCOMPRESS=gzip\nRESUME=none\n' >/etc/initramfs-tools/conf.d/guest
printf 'virtio_pci\nvirtio_blk\nvirtio_net\next4\n' >>/etc/initramfs-tools/modules
update-initramfs -u
