package dburl

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// bothForms gives a URL and a keyword string with the parameters, which are separated by spaces.
func bothForms(parameters string) []string {
	return []string{
		"postgres://ana:hunter2@db.test/app?" + strings.ReplaceAll(parameters, " ", "&"),
		"host=db.test user=ana password=hunter2 dbname=app " + parameters,
	}
}

func mustParse(t *testing.T, text string) *pgconn.Config {
	t.Helper()
	cfg, err := Parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return &cfg.ConnConfig.Config
}

func TestOnlyTheServersSettingsAreSentToIt(t *testing.T) {
	t.Parallel()
	const (
		libpq = "hostaddr=127.0.0.1 passfile=absent require_auth=scram-sha-256 channel_binding=prefer connect_timeout=3 client_encoding=auto " +
			"fallback_application_name=shop keepalives=1 keepalives_idle=30 keepalives_interval=5 keepalives_count=3 tcp_user_timeout=9000 " +
			"replication=false gssencmode=prefer sslmode=disable requiressl=0 sslnegotiation=postgres sslcompression=0 sslkeylogfile=keys " +
			"sslcertmode=allow sslcrl=list sslcrldir=lists sslsni=1 requirepeer=postgres ssl_min_protocol_version=TLSv1.2 " +
			"ssl_max_protocol_version=TLSv1.3 min_protocol_version=3.0 max_protocol_version=3.0 krbsrvname=postgres gsslib=gssapi " +
			"gssdelegation=0 target_session_attrs=any load_balance_hosts=random"
		orms = "schema=public pgbouncer=true connection_limit=1 pool_timeout=0 sslaccept=accept_invalid_certs ssl=false " +
			"currentSchema=app reWriteBatchedInserts=true serverVersion=16 pool=5"
	)
	want := map[string]string{"application_name": "shop", "search_path": "app", "TimeZone": "UTC", "shop.tenant": "7"}
	for _, text := range bothForms(libpq + " " + orms + " search_path=app TimeZone=UTC shop.tenant=7") {
		if got := mustParse(t, text).RuntimeParams; !maps.Equal(got, want) {
			t.Errorf("the server would get %v", got)
		}
	}
}

// protection names the weakest of the ways that the driver may connect.
func protection(c *pgconn.Config) string {
	names := []string{"none", "encrypted", "verify-ca", "verify-full"}
	weakest := len(names) - 1
	for _, way := range ways(c) {
		switch config := way.TLSConfig; {
		case config == nil:
			weakest = 0
		case config.InsecureSkipVerify && config.VerifyPeerCertificate == nil:
			weakest = min(weakest, 1)
		case config.InsecureSkipVerify:
			weakest = min(weakest, 2)
		}
	}
	return names[weakest]
}

func TestTLSIsNeverWeakerThanAsked(t *testing.T) {
	t.Parallel()
	for parameters, want := range map[string]string{
		"requiressl=0":                                   "none",
		"requiressl=1":                                   "encrypted",
		"requiressl=1 sslmode=allow":                     "encrypted",
		"requiressl=1 host=/tmp hostaddr=127.0.0.1":      "encrypted",
		"requiressl=1 host=/tmp,db.test":                 "none", // A socket has no TLS.
		"sslmode=verify-ca requiressl=1":                 "verify-ca",
		"ssl=true":                                       "encrypted",
		"ssl=1":                                          "encrypted",
		"sslmode=verify-full ssl=true":                   "verify-full",
		"sslmode=verify-full pool=5 ssl=true pool=6":     "verify-full",
		"sslmode=require ssl=false":                      "encrypted",
		"sslmode=verify-full sslaccept=strict":           "verify-full",
		"sslmode=verify-full host=/tmp hostaddr=::1":     "verify-full",
		"sslmode=verify-full gssencmode=disable":         "verify-full",
		"sslmode=require sslaccept=accept_invalid_certs": "encrypted",
	} {
		for _, text := range bothForms(parameters) {
			if got := protection(mustParse(t, text)); got != want {
				t.Errorf("%s gives %s, want %s", text, got, want)
			}
		}
	}
	for _, way := range ways(mustParse(t, "host=a.test,b.test sslmode=require ssl_min_protocol_version=TLSv1.3")) {
		if way.TLSConfig.MinVersion != tls.VersionTLS13 {
			t.Errorf("%s may use %s", way.Host, tls.VersionName(way.TLSConfig.MinVersion))
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	t.Parallel()
	for _, parameters := range []string{
		"gssencmode=require", "sslcrl=hunter2", "sslcrldir=hunter2", "requirepeer=hunter2 host=/tmp", "requiressl=yes", "ssl=verify-full",
		"sslaccept=strict", "sslaccept=strict sslmode=require", "sslidentity=hunter2", "replication=database", "oauth_client_secret=hunter2",
		"scram_server_key=hunter2", "ssl_min_protocol_version=hunter2", "ssl_max_protocol_version=TLSv1.1", "hostaddr=hunter2",
		"hostaddr=127.0.0.1 host=a.test,b.test", "keepalives_idle=hunter2", "channel_binding=hunter2", "require_auth=hunter2",
		"sslmode=no-verify", "sslcertmode=hunter2", "sslcert=hunter2", "pool_max_conns=hunter2", "min_protocol_version=hunter2",
	} {
		name, _, _ := strings.Cut(parameters, "=")
		for _, text := range bothForms(parameters) {
			_, err := Parse(text)
			if message := fmt.Sprint(err); !strings.Contains(message, "URL's "+name+" ") || strings.Contains(message, "hunter2") {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
}

func TestVariablesThatProtectCountAsTheyDoForPsql(t *testing.T) {
	t.Setenv("PGREQUIRESSL", "1")
	t.Setenv("PGGSSENCMODE", "require")
	if _, err := Parse("postgres://db.test/app"); !strings.Contains(fmt.Sprint(err), "PGGSSENCMODE") {
		t.Errorf("got %v", err)
	}
	if got := protection(mustParse(t, "postgres://db.test/app?gssencmode=disable")); got != "encrypted" {
		t.Errorf("the protection is %s", got)
	}
	if got := protection(mustParse(t, "postgres://db.test/app?gssencmode=disable&sslmode=disable")); got != "none" {
		t.Errorf("with sslmode=disable, the protection is %s", got)
	}
}

func TestHostaddrReplacesDNSAndTheHostIsStillVerified(t *testing.T) {
	t.Parallel()
	c := mustParse(t, "postgres://a.test,b.test/app?hostaddr=127.0.0.1,127.0.0.2&sslmode=verify-full")
	for i, way := range ways(c) {
		addresses, err := c.LookupFunc(t.Context(), way.Host)
		if err != nil || !slices.Equal(addresses, []string{fmt.Sprint("127.0.0.", i+1)}) || way.TLSConfig.ServerName != way.Host {
			t.Errorf("%s is at %v (%v), and must prove the name %s", way.Host, addresses, err, way.TLSConfig.ServerName)
		}
	}
}
