package redisconn

import (
	"net/netip"
	"slices"
	"strings"
)

// InHostsFile looks a name up in the text of a container's /etc/hosts.
func InHostsFile(text []byte, host string) (netip.Addr, bool) {
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) > 1 && slices.Contains(words[1:], host) {
			if ip, err := netip.ParseAddr(words[0]); err == nil {
				return ip.Unmap(), true
			}
		}
	}
	return netip.Addr{}, false
}
