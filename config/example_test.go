package config_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/keyfuncs"
)

func ExampleWatch() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()
	path := "testdata/sample.yaml"

	limits, err := config.Watch(rl, path, nil)
	if err != nil {
		log.Panic(err)
	}
	defer limits.Close()

	r := chi.NewRouter()
	r.Use(limits.Middleware) // or limits.Middleware(mux)

	r.Post("/login", func(http.ResponseWriter, *http.Request) {})
	for range 6 {
		w := httptest.NewRecorder()
		r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Print(w.Code, " ")
	}
	// Output: 200 200 200 200 200 429
}

func ExampleFuncs() {
	userID := func(*http.Request) string { return "ann" }
	tenantID := func(*http.Request) string { return "acme" }

	opts := &config.Options{Funcs: &config.Funcs{
		User: userID,  // key: user
		Tier: getPlan, // for policies with tiers
		Keys: map[string]keyfuncs.Func{
			"tenant": keyfuncs.User(tenantID), // key: func:tenant
		},
	}}

	file, _ := config.Parse("limits.yaml", []byte(`policies: [{name: api, key: [func:tenant, user], limit: 100/h}]`), opts.Funcs)
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	fmt.Println(file.Policies()[0].Key(r, file.ClientIP(r)))
	// Output: user:acme + user:ann <nil>
}

func ExampleErrors() {
	_, err := config.Parse("limits.yaml", []byte(`policies:
  - name: login
    limt: 5/5m
    match: POST /users/:id
`), nil)
	errs, _ := errors.AsType[config.Errors](err)
	for _, fileErr := range errs {
		fmt.Println(fileErr)
	}
	// Output:
	// limits.yaml:3: unknown field "limt"; did you mean "limit"?
	// limits.yaml:4: match: "POST /users/:id": a wildcard is written "{name}"
}
