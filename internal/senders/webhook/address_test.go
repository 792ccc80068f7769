package webhook

import (
	"net/netip"
	"strings"
	"testing"
)

func TestRangesAreRefusedUpToTheirEdges(t *testing.T) {
	t.Parallel()
	const ones = ":ffff:ffff:ffff:ffff:ffff:ffff"
	for reason, addresses := range map[string]string{
		"": `1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
			168.63.129.15 168.63.129.17 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 191.255.255.255
			192.0.1.0 192.0.1.255 192.0.3.0 192.88.98.255 192.88.100.0 192.167.255.255 192.169.0.0
			198.17.255.255 198.20.0.0 198.51.99.255 198.51.101.0 203.0.112.255 203.0.114.0 223.255.255.255
			2000:: 2001:200:: 2001:db9:: 2003:: 3fff:1000:: 2600::100:5efe:a00:1 2001:db7` + ones,
		unspecified:   "0.0.0.0 0.255.255.255 ::",
		loopback:      "127.0.0.0 127.255.255.255 ::1",
		private:       "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255 fc00:: fdff:ffff" + ones,
		linkLocal:     "169.254.0.0 169.254.255.255 fe80:: febf:ffff" + ones,
		carrierNAT:    "100.64.0.0 100.127.255.255",
		multicast:     "224.0.0.0 239.255.255.255 ff00:: ffff:ffff" + ones,
		cloudHost:     "168.63.129.16",
		zoned:         "fe80::1%eth0 2600::1%eth0",
		documentation: "192.0.2.0 192.0.2.255 198.51.100.0 198.51.100.255 203.0.113.0 203.0.113.255 2001:db8:: 3fff:: 3fff:fff" + ones,
		reserved: `192.0.0.0 192.0.0.255 192.88.99.0 192.88.99.255 198.18.0.0 198.19.255.255 240.0.0.0 255.255.255.255
			100:: 4000:: fec0:: 2001:1:: 2001:1ff` + ones + " 1fff:ffff" + ones,
		embeddedIPv4: `::2 ::10.0.0.1 ::ffff:0.0.0.0 ::ffff:1.0.0.0 ::ffff:255.255.255.255 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
			64:ff9b:1::1 2600::5efe:a00:1 2600::200:5efe:a00:1 2001:: 2002:: 2001:0` + ones + " 2002:ffff" + ones,
	} {
		for address := range strings.FieldsSeq(addresses) {
			if got := whyNotPublic(netip.MustParseAddr(address)); got != reason {
				t.Errorf("%s: got %q, want %q", address, got, reason)
			}
		}
	}
}
