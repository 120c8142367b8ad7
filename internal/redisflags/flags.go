// Package redisflags defines the command-line flags that select a Redis deployment, for every
// program in the repository.
package redisflags

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/usageerr"
)

// Flags is embedded in a kong command. There is no default URL.
type Flags struct {
	Redis     string `group:"Redis" env:"RATELIMIT_REDIS_URL" placeholder:"URL" help:"redis://[user:password@]host:6379[/db], or rediss:// for TLS. Add ?master_name=NAME for Sentinel, or ?cluster=true for Cluster."`
	Prefix    string `group:"Redis" env:"RATELIMIT_PREFIX" default:"rl" help:"The prefix of every Redis key, as in the services' Options.Prefix."`
	RedisCA   string `group:"Redis" env:"RATELIMIT_REDIS_CA" name:"redis-ca" placeholder:"FILE" help:"The CA certificates to trust for TLS, instead of the system's."`
	RedisCert string `group:"Redis" env:"RATELIMIT_REDIS_CERT" placeholder:"FILE" help:"A client certificate for TLS."`
	RedisKey  string `group:"Redis" env:"RATELIMIT_REDIS_KEY" placeholder:"FILE" help:"The private key of the client certificate."`
	// A URL can contain a comma, but no space.
	Region []string `group:"Redis" env:"RATELIMIT_REGIONS" sep:" " placeholder:"NAME=URL" help:"Another region's Redis, which receives usage, resets, bans and overrides. Repeat it for each; in the variable, separate them with spaces."`
}

var errNotRedisURL = usageerr.Errorf("the Redis URL must start with redis:// or rediss:// and name a host, or start with unix://")

// Connect returns a client for --redis. It does no network I/O, and its errors contain no password.
func (f *Flags) Connect() (redis.UniversalClient, error) {
	if strings.TrimSpace(f.Redis) == "" {
		return nil, usageerr.Errorf("set the Redis URL with --redis or RATELIMIT_REDIS_URL")
	}
	if strings.ContainsAny(f.Prefix, "{}") {
		return nil, usageerr.Errorf("--prefix: Redis Cluster would read a brace as a hash tag")
	}
	tlsConfig, newClient, err := parseURL(f.Redis)
	if err != nil {
		return nil, err
	}
	usesTLS := tlsConfig != nil || slices.ContainsFunc(f.Region, func(region string) bool { return strings.Contains(region, "=rediss://") })
	if !usesTLS && f.RedisCA+f.RedisCert+f.RedisKey != "" {
		return nil, usageerr.Errorf("certificates require a rediss:// URL")
	}
	if err := f.loadCertificates(tlsConfig); err != nil {
		return nil, err
	}
	return newClient(), nil
}

var regionPattern = regexp.MustCompile(`^([\w.-]+)=(.+)$`)

// ConnectRegions returns a client for each --region, as Options.Regions takes them, and a function
// that closes them. Like Connect, it does no network I/O.
func (f *Flags) ConnectRegions() (clients map[string]redis.UniversalClient, closeClients func(), err error) {
	constructors := map[string]func() redis.UniversalClient{}
	for _, region := range strings.Fields(strings.Join(f.Region, " ")) {
		match := regionPattern.FindStringSubmatch(region)
		if match == nil {
			return nil, nil, usageerr.Errorf("--region must be NAME=URL, such as eu=redis://redis.eu.internal:6379")
		}
		name := match[1]
		if constructors[name] != nil {
			return nil, nil, usageerr.Errorf("--region %s is given twice", name)
		}
		tlsConfig, newClient, err := parseURL(match[2])
		if err == nil {
			err = f.loadCertificates(tlsConfig)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("--region %s: %w", name, err)
		}
		constructors[name] = newClient
	}
	clients = map[string]redis.UniversalClient{}
	for name, newClient := range constructors {
		clients[name] = newClient()
	}
	return clients, func() {
		for _, client := range clients {
			client.Close()
		}
	}, nil
}

// parseURL returns a client constructor and the TLS configuration that it will use, which is nil
// without TLS.
func parseURL(text string) (*tls.Config, func() redis.UniversalClient, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") && !strings.HasPrefix(text, "unix:") {
		return nil, nil, errNotRedisURL
	}
	// An unescaped character in a password moves the rest of it into URL components that errors quote.
	u, err := url.Parse(text)
	if err != nil || strings.Contains(text, "#") || strings.Contains(u.EscapedPath()+u.RawQuery+u.Opaque, "@") {
		return nil, nil, usageerr.Errorf("the Redis URL cannot be parsed; in a password, percent-encode characters such as / ? # @ %% and &")
	}
	if u.Scheme != "unix" && (u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "") {
		return nil, nil, errNotRedisURL
	}

	tlsConfig, newClient, err := parseOptions(u)
	if err != nil && u.Query().Has("password") {
		err = errors.New("a parameter is invalid; in a password, percent-encode &")
	}
	if err != nil {
		return nil, nil, usageerr.Errorf("the Redis URL: %w", err)
	}
	return tlsConfig, newClient, nil
}

// parseOptions selects among go-redis's three URL parsers.
func parseOptions(u *url.URL) (*tls.Config, func() redis.UniversalClient, error) {
	query := u.Query()
	switch {
	case query.Has("master_name"):
		options, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		if options.MasterName == "" {
			return nil, nil, errors.New("master_name is empty")
		}
		return options.TLSConfig, func() redis.UniversalClient { return redis.NewFailoverClient(options) }, nil

	case query.Get("cluster") == "true" || query.Has("addr"):
		query.Del("cluster")
		seedURL := *u
		seedURL.RawQuery = query.Encode()
		options, err := redis.ParseClusterURL(seedURL.String())
		if err != nil {
			return nil, nil, err
		}
		return options.TLSConfig, func() redis.UniversalClient { return redis.NewClusterClient(options) }, nil
	}
	options, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, nil, err
	}
	return options.TLSConfig, func() redis.UniversalClient { return redis.NewClient(options) }, nil
}

// loadCertificates does nothing if tlsConfig is nil.
func (f *Flags) loadCertificates(tlsConfig *tls.Config) error {
	if tlsConfig == nil {
		return nil
	}
	if f.RedisCA != "" {
		pem, err := os.ReadFile(f.RedisCA)
		if err != nil {
			return fmt.Errorf("--redis-ca: %w", err)
		}
		if tlsConfig.RootCAs = x509.NewCertPool(); !tlsConfig.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("--redis-ca: %s contains no certificate in PEM format", f.RedisCA)
		}
	}
	if f.RedisCert+f.RedisKey != "" {
		certificate, err := tls.LoadX509KeyPair(f.RedisCert, f.RedisKey)
		if err != nil {
			return fmt.Errorf("--redis-cert and --redis-key: %w", err)
		}
		tlsConfig.Certificates = []tls.Certificate{certificate}
	}
	return nil
}
