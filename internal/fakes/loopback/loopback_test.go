package loopback_test

import (
	"testing"

	"github.com/outbox-dispatcher/dispatcher/internal/fakes/loopback"
)

func TestOnlyThisMachinesAddressesPass(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]string{
		"127.0.0.1:80": "127.0.0.1:80", "LOCALHOST:0": "127.0.0.1:0", "[::1]:80": "[::1]:80",
		":80": "", "0.0.0.0:80": "", "[::]:80": "", "192.0.2.1:80": "", "localhost.shop.test:80": "", "127.0.0.1": "",
		"127.0.0.1:": "", "127.0.0.1:65536": "", "127.0.0.1:http": "",
	} {
		if got, err := loopback.Address(address); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", address, got, err)
		}
	}
}
