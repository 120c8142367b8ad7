package keyinfo_test

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/ratelimit/ratelimit/internal/keyinfo"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func getID(*http.Request) string { panic("keyinfo called the program's function") }

func TestBuiltInFuncs(t *testing.T) {
	for description, tc := range map[string]struct {
		keyFunc                        keyfuncs.Func
		produced, contained, unrelated []string
	}{
		"ip": {nil, []string{"203.0.113.7", "2001:db8::1", "ip:unknown"}, []string{"10.0.0.0/8"}, []string{"user:1", "global"}},
		"route + user": {
			keyfuncs.Join(keyfuncs.Route(), keyfuncs.User(getID)),
			[]string{"route:GET / + user:1", "10.0.0.1 + route:unmatched"}, []string{"user:1", "route:GET /"},
			[]string{"org:1", "user:1 + 10.0.0.1"},
		},
		"ip + json:email": {
			keyfuncs.Join(keyfuncs.IP(), keyfuncs.JSONField("email")),
			[]string{"10.0.0.1 + email:a@b"}, []string{"email:a@b + 10.0.0.1", "email:a@b"}, []string{"user:a@b"},
		},
		"first of (id:org, bearer, global, user)": {
			keyfuncs.First(keyfuncs.ID("org", getID), keyfuncs.Bearer(), keyfuncs.Global(), keyfuncs.User(getID)),
			[]string{"org:1", "org:" + strings.Repeat("x", 200), "key:k", "global"}, nil, []string{"user:1", "10.0.0.1", "team:1"},
		},
		"ip-prefix:24/48": {
			keyfuncs.IPPrefix(24, 48),
			[]string{"10.0.0.0/24", "2001:db8::/48"}, []string{"10.0.0.1", "10.0.0.0/8"}, []string{"key:k"},
		},
	} {
		t.Run(description, func(t *testing.T) {
			if actual := keyinfo.Describe(tc.keyFunc); actual != description || !keyinfo.IsKnown(tc.keyFunc) {
				t.Errorf("description %q, IsKnown %t", actual, keyinfo.IsKnown(tc.keyFunc))
			}
			for group, texts := range [][]string{tc.produced, tc.contained, tc.unrelated} {
				for _, text := range texts {
					key, err := keyfuncs.ParseKey(text)
					canProduce, canContain := keyinfo.CanProduce(tc.keyFunc, key), keyinfo.CanContain(tc.keyFunc, key)
					if err != nil || canProduce != (group == 0) || canContain != (group <= 1) {
						t.Errorf("%s: CanProduce %v, CanContain %v, error %v", text, canProduce, canContain, err)
					}
				}
			}
		})
	}
}

func TestClassify(t *testing.T) {
	classes := map[string]bool{}
	for _, texts := range [][2]string{
		{"user:1", "user:" + strings.Repeat("x", 200)}, {"org:1", "org:2"}, {"key:a", "email:a@b"}, {"ip:unknown", "ip:unknown"},
		{"10.0.0.1", "10.0.0.2"}, {"10.0.0.0/24", "10.0.1.0/24"}, {"2001:db8::/32", "2001:db9::/32"},
		{"user:1 + org:1", "user:2 + org:2"}, {"org:1 + user:1", "org:2 + user:2"},
	} {
		first, firstErr := keyfuncs.ParseKey(texts[0])
		second, secondErr := keyfuncs.ParseKey(texts[1])
		class := keyinfo.Classify(first)
		if firstErr != nil || secondErr != nil || class != keyinfo.Classify(second) || classes[class] {
			t.Errorf("%q: class %q, expected one class that no earlier pair has; errors %v, %v", texts, class, firstErr, secondErr)
		}
		classes[class] = true
	}
}

func TestCustomFuncIsNeverCalledAndCanProduceAnything(t *testing.T) {
	custom := func(r *http.Request, _ netip.Addr) (keyfuncs.Key, error) { return keyfuncs.UserKey(getID(r)), nil }
	for description, keyFunc := range map[string]keyfuncs.Func{
		"custom function":                  custom,
		"ip + custom function":             keyfuncs.Join(keyfuncs.IP(), custom),
		"first of (user, custom function)": keyfuncs.First(keyfuncs.User(getID), custom),
	} {
		key := keyfuncs.GlobalKey()
		if keyinfo.Describe(keyFunc) != description || keyinfo.IsKnown(keyFunc) ||
			!keyinfo.CanProduce(keyFunc, key) || !keyinfo.CanContain(keyFunc, key) {
			t.Errorf("%s is described as %q", description, keyinfo.Describe(keyFunc))
		}
	}
}
