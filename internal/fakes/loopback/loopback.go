// Package loopback keeps the fakes on this machine: they have no authentication, and their secrets are public.
package loopback

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Is reports whether a host, given without a port, is this machine. It asks no resolver.
func Is(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}

// Address checks a host and port, and replaces "localhost" with a number, which no resolver can send elsewhere.
func Address(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	_, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || !Is(host) {
		return "", fmt.Errorf("%q is not a loopback address with a port", address)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port), nil
}

// Dial connects to a loopback address, and refuses any other.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	address, err := Address(address)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
