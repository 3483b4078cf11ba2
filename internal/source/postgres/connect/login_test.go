package connect

import (
	"crypto/tls"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/serverurl"
)

func TestPasswordsInURLs(t *testing.T) {
	for written, want := range map[string]string{
		"p@ss": "p@ss", "p#ss": "p#ss", "p/ss": "p/ss", "100%": "100%", "p?s:s": "p?s:s", "p%40ss": "p@ss", "a b+c": "a b+c", "@/#%z": "@/#%z",
	} {
		login, err := parseLogin(gateway.Source{URL: "postgres://me:" + written + "@127.0.0.1:6543/app?sslmode=disable"})
		if err != nil || login.Password != want || login.User != "me" || login.Host != "127.0.0.1" || login.Port != 6543 || login.Database != "app" {
			t.Errorf("password %q gives %+v, %v", written, login, err)
		}
	}
	for _, url := range []string{
		"mysql://me:hunter2@127.0.0.1/app", "host=127.0.0.1 password=hunter2", "postgres://me:hunter2", "postgres://me:hunter2@127.0.0.1:port/app",
		"postgres://me:12/hunter2@127.0.0.1", "postgres://127.0.0.1/app?password=a&sslrootcert=hunter2",
		"postgres://127.0.0.1/app?password=hunter2&sslmode=maybe", "postgres://me:hunter2@127.0.0.1/app?sslmode=maybe",
	} {
		if _, err := parseLogin(gateway.Source{URL: url}); !backoff.IsProblem(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gives %v", url, err)
		}
	}
}

func TestTLSVersionsReachEveryHost(t *testing.T) {
	login, err := parseLogin(gateway.Source{URL: "postgres://a,b/app?sslmode=require&ssl_min_protocol_version=TLSv1.3"})
	if err != nil {
		t.Fatal(err)
	}
	if login.TLSConfig.MinVersion != tls.VersionTLS13 || login.Fallbacks[0].TLSConfig.MinVersion != tls.VersionTLS13 {
		t.Error("a host would accept an older version")
	}
}

func TestKeepAlivesReachTheSocket(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for query, want := range map[string]bool{"": true, "keepalives=1&keepalives_idle=30": true, "keepalives=0": false} {
		login, err := parseLogin(gateway.Source{URL: "postgres://127.0.0.1/app?" + query})
		if err != nil {
			t.Fatal(err)
		}
		conn, err := login.DialFunc(t.Context(), "tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		raw, err := conn.(*Socket).Conn.(*net.TCPConn).SyscallConn()
		if err != nil {
			t.Fatal(err)
		}
		var on int
		_ = raw.Control(func(fd uintptr) { on, err = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_KEEPALIVE) })
		if err != nil || (on != 0) != want {
			t.Errorf("%q: SO_KEEPALIVE is %d, %v", query, on, err)
		}
	}
}

// The driver may refuse only a file or a service, which a look at the URL does not open.
func FuzzDriverTakesWhatIsChecked(f *testing.F) {
	for _, seed := range []string{
		"a:1,b/d?port=1,2", "[::1]/d?options=-c a=b", "%2Ftmp/d?sslmode=x", "db?require_auth=!md5,!none", "db?connect_timeout=",
		"db?ssl=true&ssl=", "db?min_protocol_version=3.2&max_protocol_version=3.0", "db?statement_cache_capacity=x", "db?port=0",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, location string) {
		url := "postgres://me:pw@" + location
		asked, err := serverurl.ForPostgres(gateway.Source{URL: url})
		if err != nil {
			return
		}
		for _, file := range []string{"cert=", "sslkey=", "service", "passfile="} {
			if strings.Contains(asked.DriverURL, file) {
				return
			}
		}
		if _, err := parseLogin(gateway.Source{URL: url}); err != nil {
			t.Fatal(err)
		}
	})
}
