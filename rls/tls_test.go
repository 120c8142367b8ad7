package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// An identity is a self-signed certificate for 127.0.0.1, which is also its own CA.
type identity struct {
	certificate tls.Certificate
	pool        *x509.CertPool
	pemText     string // the certificate and its key
}

func newIdentity(t *testing.T) identity {
	t.Helper()
	publicKey, privateKey, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, _ := x509.MarshalPKCS8PrivateKey(privateKey)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	return identity{tls.Certificate{Certificate: [][]byte{certificateDER}, PrivateKey: privateKey}, pool, string(text)}
}

func newTLSCredentials(trusted identity, clientCertificates ...tls.Certificate) credentials.TransportCredentials {
	return credentials.NewTLS(&tls.Config{RootCAs: trusted.pool, Certificates: clientCertificates})
}

func (s *server) accepts(t *testing.T, transport credentials.TransportCredentials) bool {
	conn := s.dial(t, transport)
	defer conn.Close()
	_, err := rlsv3.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), newRequest("user=1"))
	return err == nil
}

func TestTLS_ServesAndReloadsCertificate(t *testing.T) {
	first, second := newIdentity(t), newIdentity(t)
	path := writeFile(t, filepath.Join(t.TempDir(), "server.pem"), first.pemText)
	s := startServer(t, writeConfig(t, basicConfig), "--tls-cert", path, "--tls-key", path)
	if !s.accepts(t, newTLSCredentials(first)) || s.accepts(t, insecure.NewCredentials()) {
		t.Error("expected TLS to succeed and plaintext to fail")
	}
	writeFile(t, path, second.pemText)
	waitUntil(t, "the new certificate is served", func() bool { return s.accepts(t, newTLSCredentials(second)) })
}

func TestTLS_RequiresClientCertificate(t *testing.T) {
	serverIdentity, client, untrustedClient := newIdentity(t), newIdentity(t), newIdentity(t)
	path := writeFile(t, filepath.Join(t.TempDir(), "server.pem"), serverIdentity.pemText)
	s := startServer(t, writeConfig(t, basicConfig), "--tls-cert", path, "--tls-key", path,
		"--tls-client-ca", writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), client.pemText))
	if !s.accepts(t, newTLSCredentials(serverIdentity, client.certificate)) {
		t.Error("a trusted client was rejected")
	}
	if s.accepts(t, newTLSCredentials(serverIdentity)) || s.accepts(t, newTLSCredentials(serverIdentity, untrustedClient.certificate)) {
		t.Error("a client without a trusted certificate was accepted")
	}
}

func TestTLS_InvalidFlags(t *testing.T) {
	valid := writeFile(t, filepath.Join(t.TempDir(), "server.pem"), newIdentity(t).pemText)
	invalid := writeFile(t, filepath.Join(t.TempDir(), "invalid.pem"), "text")
	for expected, flags := range map[string]tlsFlags{
		"requires both":      {TLSClientCA: valid},
		"--tls-key: ":        {TLSCert: valid, TLSKey: invalid},
		"no PEM certificate": {TLSCert: valid, TLSKey: valid, TLSClientCA: invalid},
	} {
		c := &command{Config: writeConfig(t, basicConfig), tlsFlags: flags}
		if err := c.run(t.Context(), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
