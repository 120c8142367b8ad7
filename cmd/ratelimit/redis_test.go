package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/alicebob/miniredis/v2"

	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func TestRedis_Sentinel(t *testing.T) {
	servers := redistest.StartSentinel(t)
	chargeLogin(t, newServiceLimiter(t, servers.Client()), keyfuncs.UserKey("42"), 2)
	url := "redis://" + servers.Monitor.Addr + "?master_name=" + redistest.MasterName
	runCommand(t, "lookup", "user:42", "-c", deployedPolicies, "--redis", url).expect(0, `login +ip +user:42 +sliding-log 5/5m +2 +3`)
}

func TestRedis_Cluster(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	chargeLogin(t, newServiceLimiter(t, cluster.Client()), keyfuncs.UserKey("42"), 2)
	for _, query := range []string{"?cluster=true", "?addr=" + cluster.Addrs[1]} {
		runCommand(t, "lookup", "user:42", "-c", deployedPolicies, "--redis", "redis://"+cluster.Addrs[0]+query).expect(0, `login +ip +user:42 +sliding-log 5/5m +2 +3`)
	}
	redirected := 0
	for _, addr := range cluster.Addrs {
		if got := runCommand(t, "list", "--redis", "redis://"+addr); got.code != 0 {
			got.expect(exitUnavailable, `add \?cluster=true`)
			redirected++
		}
	}
	if redirected != 2 {
		t.Errorf("%d of three nodes redirected, expected 2", redirected)
	}
}

func TestRedis_MutualTLS(t *testing.T) {
	certificateSource := httptest.NewTLSServer(nil)
	certificateSource.Close()
	pair := certificateSource.TLS.Certificates[0]
	server, err := miniredis.RunTLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	private, _ := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	cert := writeTempFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]})))
	key := writeTempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))

	t.Setenv("RATELIMIT_REDIS_URL", "rediss://"+server.Addr()+"?max_retries=-1&dialer_retries=1")
	runCommand(t, "list").expect(exitUnavailable, "certificate")
	runCommand(t, "list", "--redis-ca", key).expect(exitFailed, "no certificate")
	runCommand(t, "ban", "user:1", "--redis-ca", cert, "--redis-cert", cert, "--redis-key", key).expect(0)
	runCommand(t, "list", "--redis-ca", cert, "--redis", "redis://"+server.Addr()).expect(exitUsage, "rediss://")
}

func TestRedis_PasswordIsNeverPrinted(t *testing.T) {
	server := miniredis.RunT(t)
	server.RequireAuth("right/one")
	host := server.Addr()
	runCommand(t, "list", "--redis", "redis://:right%2Fone@"+host).expect(0)
	runCommand(t, "list", "--redis", "redis://:hunter2@"+host).expect(exitUnavailable, "WRONGPASS").expectAbsent("hunter2")
	runCommand(t, "list", "redis://:hunter2@"+host).expect(exitUsage).expectAbsent("hunter2")
	runCommand(t, "check", "redis://:hunter2@"+host).expect(exitFailed).expectAbsent("hunter2")
	for _, url := range []string{
		"redis://:hunter2/x@" + host, "redis://:x/hunter2@" + host, "redis://" + host + "/hunter2@" + host,
		"redis://" + host + "?hunter2@" + host, "redis://" + host + "#hunter2@" + host, "redis://:hunter2%zz@" + host,
		"hunter2:x@" + host, "hunter2://" + host, "redis://:hunter2@", "redis://:hunter2@" + host + "/x",
		"redis://" + host + "?master_name=m&password=x&hunter2", "redis://:hunter2@" + host + "?cluster=yes",
	} {
		runCommand(t, "list", "--redis", url).expect(exitUsage, "Redis URL").expectAbsent("hunter2")
	}
}

func TestRedis_URLWithoutScheme(t *testing.T) {
	for _, address := range []string{"127.0.0.1:6379", "localhost:6379", "[::1]:6379"} {
		runCommand(t, "list", "--redis", address).expect(exitUsage, "must start with redis://")
	}
}

func TestRedis_Timeout(t *testing.T) {
	server := redistest.Start(t)
	if err := server.Freeze(); err != nil {
		t.Skip(err)
	}
	runCommand(t, "ban", "user:1", "--redis", "redis://"+server.Addr, "--timeout", "100ms").expect(exitUnavailable, "nothing was changed").expectAbsent("banned")
}

func TestRedis_LostReplyIsUnconfirmed(t *testing.T) {
	server := redistest.Start(t)
	runCommand(t, "ban", "user:1", "--redis", "redis://"+server.Addr).expect(0) // loads the script
	link := redistest.StartLink(t, server.Addr)
	link.Set(redistest.Condition{Reply: redistest.NoReply})
	runCommand(t, "ban", "user:2", "--redis", "redis://"+link.Addr).expect(exitUnavailable, "may have been applied").expectAbsent("banned")
	runCommand(t, "list", "--redis", "redis://"+server.Addr).expect(0, "user:2")
}

func TestRegion_ChangesReachEachRegionAndCanBeRepeated(t *testing.T) {
	local, eu, asia := redistest.Start(t), redistest.Start(t), redistest.Start(t)
	t.Setenv("RATELIMIT_REDIS_URL", "redis://"+local.Addr)
	t.Setenv("RATELIMIT_CONFIG", deployedPolicies)
	euFlag, asiaFlag := "eu=redis://"+eu.Addr, "asia=redis://"+asia.Addr
	runCommand(t, "ban", "192.0.2.1", "--region", euFlag, "--region", asiaFlag).expect(0)
	for _, server := range []*redistest.Server{local, eu, asia} {
		runCommand(t, "list", "--redis", "redis://"+server.Addr).expect(0, "192.0.2.1")
	}

	// Only another region has the counter, as after a reset that it did not confirm.
	asiaService, client := newServiceLimiter(t, asia.Client()), keyfuncs.IPKey(netip.MustParseAddr("192.0.2.2"))
	chargeLogin(t, asiaService, client, 5)
	t.Setenv("RATELIMIT_REGIONS", euFlag+"  "+asiaFlag)
	runCommand(t, "reset", "192.0.2.2", "-p", "login").expect(0, "Reset 1 counter ")
	runCommand(t, "lookup", "192.0.2.2", "--redis", "redis://"+asia.Addr, "--region", euFlag).expect(0, "no usage was found")

	eu.Kill()
	runCommand(t, "ban", "192.0.2.3", "--timeout", "1s").expect(exitUnavailable, `"eu"`, "may have been applied").expectAbsent(`"asia"`)
}

func TestRegion_InvalidFlag(t *testing.T) {
	address := miniredis.RunT(t).Addr()
	for region, expected := range map[string]string{
		"redis://:hunter2@" + address + "?db=1":            "NAME=URL",
		"eu=" + address:                                    "--region eu: .*must start with redis://",
		"eu=redis://:hunter2/x@" + address:                 "--region eu: .*percent-encode",
		"eu=redis://" + address + " eu=redis://" + address: "--region eu is given twice",
	} {
		runCommand(t, "list", "--redis", "redis://"+address, "--region", region).expect(exitUsage, expected).expectAbsent("hunter2")
	}
}
