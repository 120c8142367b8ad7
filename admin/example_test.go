package admin_test

import (
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/admin"
)

func Example() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	mux := http.NewServeMux()

	page := admin.New(rl, admin.Options{
		Authorize: admin.Loopback(),
		Policies:  func() []ratelimit.Policy { return []ratelimit.Policy{api, login} },
	})
	defer page.Close()
	mux.Handle("/limits/", page) // in chi: r.Mount("/limits", page)
}

func ExamplePassword() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	authorize, err := admin.Password(os.Getenv("ADMIN_PASSWORD"))
	if err != nil {
		log.Print(err)
		return
	}
	page := admin.New(rl, admin.Options{
		Authorize: authorize,
		Policies:  func() []ratelimit.Policy { return []ratelimit.Policy{api, login} },
	})
	defer page.Close()
	chi.NewRouter().Mount("/limits", page)
}

func ExampleAuthorizer() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	byCertificate := func(r *http.Request) (who string, err error) {
		if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
			return "", errors.New("a staff certificate is required")
		}
		return r.TLS.VerifiedChains[0][0].Subject.CommonName, nil
	}
	page := admin.New(rl, admin.Options{
		Authorize: byCertificate,
		Policies:  func() []ratelimit.Policy { return []ratelimit.Policy{api, login} },
	})
	defer page.Close()
}
