package dburl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ignored has the parameters, in lower case, that mean nothing here and protect
// nothing. A name that is not known is sent as a setting, and the server judges it.
var ignored = strings.Fields(
	// libpq
	`client_encoding gssdelegation gsslib load_balance_hosts sslcompression sslkeylogfile tcp_user_timeout ` +
		// Prisma, and the hosts that write URLs for it
		`schema pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size max_connection_lifetime
		max_idle_connection_lifetime supa workaround ` +
		// Node's drivers
		`uselibpqcompat query_timeout connectiontimeoutmillis idletimeoutmillis max prepare idle_timeout max_lifetime ` +
		// JDBC
		`applicationname currentschema connecttimeout logintimeout sockettimeout tcpkeepalive preparethreshold
		rewritebatchedinserts stringtype defaultrowfetchsize assumeminserverversion targetservertype ` +
		// Rails, Django, SQLAlchemy, Doctrine, Ecto and lib/pq
		`pool encoding timeout checkout_timeout reaping_frequency reconnect prepared_statements advisory_locks schema_search_path
		conn_max_age conn_health_checks atomic_requests prepared_statement_cache_size serverversion charset pool_size binary_parameters`)

// variables are libpq's variables that protect a connection, and that the driver does not read.
var variables = map[string]string{
	"gssencmode": "PGGSSENCMODE", "requirepeer": "PGREQUIREPEER", "requiressl": "PGREQUIRESSL",
	"sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
}

// sslAsksForTLS has the values that drivers give the parameter ssl.
var sslAsksForTLS = map[string]bool{
	"true": true, "1": true, "on": true, "require": true, "no-verify": true,
	"": false, "false": false, "0": false, "off": false, "disable": false, "prefer": false,
}

var tlsVersions = map[string]uint16{
	"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
}

func lookUp(c *pgconn.Config, name string) string {
	if value, given := c.RuntimeParams[name]; given {
		return value
	}
	return os.Getenv(variables[name])
}

// take removes a parameter from those that go to the server, and returns its value.
func take(c *pgconn.Config, name string) string {
	defer delete(c.RuntimeParams, name)
	return lookUp(c, name)
}

// fault is an error about a parameter.
func fault(name, problem string) error {
	if variable := variables[name]; os.Getenv(variable) != "" {
		name += " (or " + variable + ")"
	}
	return fmt.Errorf("the URL's %s %s", name, problem)
}

// apply honours, ignores or refuses each parameter that is not a setting of the server's.
func apply(c *pgconn.Config) error {
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return slices.Contains(ignored, strings.ToLower(name)) })
	if name := take(c, "fallback_application_name"); name != "" && c.RuntimeParams["application_name"] == "" {
		c.RuntimeParams["application_name"] = name
	}
	return cmp.Or(refuseUnsupported(c), limitTLSVersions(c), useAddresses(c), keepAlive(c))
}

func refuseUnsupported(c *pgconn.Config) error {
	var encrypted, verified, socket bool
	for _, way := range ways(c) {
		encrypted = encrypted || way.TLSConfig != nil
		verified = verified || way.TLSConfig != nil && !way.TLSConfig.InsecureSkipVerify
		socket = socket || isSocket(way.Host)
	}
	const noRevocation = "is not supported: revocation lists are not checked; remove it"
	const noSuchSignIn = "is not supported; sign in with a password or a client certificate"
	for _, p := range []struct {
		name string
		// matters is false where libpq would not use the parameter either.
		matters bool
		// fine lists the values that need nothing more.
		fine    []string
		problem string
	}{
		{"gssencmode", true, []string{"disable", "prefer"}, "must be disable or prefer, since GSSAPI encryption is not supported; use sslmode=verify-full"},
		{"requiressl", true, []string{"0", "1"}, "must be 0 or 1"},
		{"ssl", true, slices.Collect(maps.Keys(sslAsksForTLS)), "must be true or false; for anything else, use sslmode"},
		{"sslaccept", !verified, []string{"accept_invalid_certs"}, "asks for a verified certificate; add sslmode=verify-full"},
		{"sslidentity", true, nil, "is not supported; give the certificate and key in PEM, as sslcert and sslkey"},
		{"sslcrl", encrypted, nil, noRevocation},
		{"sslcrldir", encrypted, nil, noRevocation},
		{"requirepeer", socket, nil, "is not supported; remove it, or connect over TLS"},
		{"replication", true, []string{"0", "false", "no", "off"}, "asks for a session that cannot run the dispatcher's statements; remove it"},
		{"scram_client_key", true, nil, noSuchSignIn},
		{"scram_server_key", true, nil, noSuchSignIn},
		{"oauth_issuer", true, nil, noSuchSignIn},
		{"oauth_client_id", true, nil, noSuchSignIn},
		{"oauth_client_secret", true, nil, noSuchSignIn},
		{"oauth_scope", true, nil, noSuchSignIn},
	} {
		if value := take(c, p.name); value != "" && p.matters && !slices.Contains(p.fine, value) {
			return fault(p.name, p.problem)
		}
	}
	return nil
}

func limitTLSVersions(c *pgconn.Config) error {
	var limits [2]uint16
	for i, name := range []string{"ssl_min_protocol_version", "ssl_max_protocol_version"} {
		var known bool
		if limits[i], known = tlsVersions[strings.ToLower(take(c, name))]; !known {
			return fault(name, "must be TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3")
		}
	}
	least, most := cmp.Or(limits[0], tls.VersionTLS12), limits[1]
	if most != 0 && most < least {
		return fault("ssl_max_protocol_version", "is below ssl_min_protocol_version, which is TLSv1.2 by default")
	}
	for _, way := range ways(c) {
		if way.TLSConfig != nil {
			way.TLSConfig.MinVersion, way.TLSConfig.MaxVersion = least, most
		}
	}
	return nil
}

// useAddresses puts hostaddr in the place of DNS. The host stays the name that a certificate must have.
func useAddresses(c *pgconn.Config) error {
	list := take(c, "hostaddr")
	if list == "" {
		return nil
	}
	servers := slices.CompactFunc(ways(c), func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port })
	addresses := strings.Split(list, ",")
	if len(servers) != 1 && len(servers) != len(addresses) {
		return fault("hostaddr", "must have one address for each host")
	}
	byHost := map[string][]string{}
	for i, address := range addresses {
		if address == "" {
			continue
		}
		if _, err := netip.ParseAddr(address); err != nil {
			return fault("hostaddr", "must be an IP address; put a name in host")
		}
		host := servers[i%len(servers)].Host
		byHost[host] = append(byHost[host], address)
	}
	resolve := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if known := byHost[host]; known != nil {
			return known, nil
		}
		return resolve(ctx, host)
	}
	return nil
}

func keepAlive(c *pgconn.Config) error {
	var problems []error
	number := func(name, usual string) int {
		n, err := strconv.Atoi(cmp.Or(take(c, name), usual))
		if err != nil {
			problems = append(problems, fault(name, "must be a whole number"))
		}
		return n
	}
	dialer := net.Dialer{KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   number("keepalives", "1") != 0,
		Idle:     time.Duration(number("keepalives_idle", "0")) * time.Second,
		Interval: time.Duration(number("keepalives_interval", "0")) * time.Second,
		Count:    number("keepalives_count", "0"),
	}}
	dialer.Timeout = c.ConnectTimeout
	c.DialFunc = dialer.DialContext
	return errors.Join(problems...)
}
