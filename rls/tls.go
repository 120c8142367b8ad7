package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"

	"github.com/ratelimit/ratelimit/internal/reload"
)

const maxPEMBytes = 1 << 20

type tlsFlags struct {
	TLSCert     string `group:"TLS" name:"tls-cert" placeholder:"FILE" help:"The certificate for --grpc. The TLS files are reloaded when they change."`
	TLSKey      string `group:"TLS" name:"tls-key" placeholder:"FILE" help:"The private key of that certificate."`
	TLSClientCA string `group:"TLS" name:"tls-client-ca" placeholder:"FILE" help:"Require a client certificate from these CAs (mutual TLS)."`
}

// watchTLS returns a configuration that follows the files, or nil if no TLS flag is set.
func (f *tlsFlags) watchTLS(logger *slog.Logger) (config *tls.Config, stop func(), err error) {
	switch {
	case *f == tlsFlags{}:
		return nil, func() {}, nil
	case f.TLSCert == "" || f.TLSKey == "":
		return nil, nil, errors.New("TLS requires both --tls-cert and --tls-key")
	}
	watcher, err := reload.Watch(reload.Options[tls.Config]{Path: f.TLSCert, Logger: logger, Read: f.readFiles, Parse: parseTLSFiles})
	if err != nil {
		return nil, nil, err
	}
	return &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return watcher.Current(), nil },
	}, watcher.Close, nil
}

func (f *tlsFlags) readFiles() (files []reload.File, err error) {
	for _, path := range []string{f.TLSCert, f.TLSKey, f.TLSClientCA} {
		if path == "" {
			continue
		}
		file, err := reload.ReadFile(path, maxPEMBytes)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

// parseTLSFiles takes the certificate, its key, and optionally the client CAs.
func parseTLSFiles(files []reload.File) (*tls.Config, error) {
	certificate, err := tls.X509KeyPair(files[0].Data, files[1].Data)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}}
	if len(files) > 2 {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(files[2].Data) {
			return nil, fmt.Errorf("--tls-client-ca: %s contains no PEM certificate", files[2].Name)
		}
	}
	return config, nil
}
