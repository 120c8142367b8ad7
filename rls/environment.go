package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A referenceVariable is an environment variable of the reference server that this one does not read.
type referenceVariable struct {
	name          string
	neutralValues []string // lowercase values that request nothing
	isReplaced    bool     // by a flag that is set
	advice        string
}

// checkEnvironment rejects the reference server's variables that would change decisions or
// security if they were ignored.
func (c *command) checkEnvironment() error {
	off := []string{"false", "f", "0"}
	const defaultPrefix, fixedHeaderNames = "rl", "the header names are fixed"
	var errs []error
	for _, v := range []referenceVariable{
		{"CONFIG_TYPE", []string{"file"}, false, "configuration over xDS is out of scope; use --config"},
		{"BACKEND_TYPE", []string{"redis"}, false, "counters are stored only in Redis"},
		{"REDIS_URL", nil, c.Redis != "", "use --redis"},
		{"REDIS_TLS", off, strings.Contains(c.Redis, "rediss://"), "give --redis a rediss:// URL"},
		{"REDIS_TLS_CACERT", nil, c.RedisCA != "", "use --redis-ca"},
		{"REDIS_AUTH", nil, strings.Contains(c.Redis, "@") || strings.Contains(c.Redis, "password="), "put the password in the URL of --redis"},
		{"CACHE_KEY_PREFIX", nil, c.Prefix != defaultPrefix, "use --prefix"},
		{"REDIS_PERSECOND", off, false, "all limits use the Redis of --redis"},
		{"MERGE_DOMAIN_CONFIG", off, false, "put each domain in one file"},
		{"QUOTA_MODE", off, false, "set quota_mode on each descriptor"},
		{"STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", off, false, "set charging: all_or_nothing in each domain"},
		{"LIMIT_LIMIT_HEADER", []string{"ratelimit-limit"}, false, fixedHeaderNames},
		{"LIMIT_REMAINING_HEADER", []string{"ratelimit-remaining"}, false, fixedHeaderNames},
		{"LIMIT_RESET_HEADER", []string{"ratelimit-reset"}, false, fixedHeaderNames},
		{"GRPC_UDS", nil, false, "--grpc takes only a TCP address"},
		{"GRPC_SERVER_USE_TLS", off, c.TLSCert != "", "use --tls-cert and --tls-key"},
		{"GRPC_CLIENT_TLS_CACERT", nil, c.TLSClientCA != "", "use --tls-client-ca"},
		{"GRPC_CLIENT_TLS_SAN", nil, false, "give --tls-client-ca a CA that signs only the allowed clients"},
	} {
		if value := strings.ToLower(os.Getenv(v.name)); value != "" && !v.isReplaced && !slices.Contains(v.neutralValues, value) {
			errs = append(errs, fmt.Errorf("the environment variable %s is not supported: %s", v.name, v.advice))
		}
	}
	return errors.Join(errs...)
}
