package otelratelimit_test

import (
	"log"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/otelratelimit"
)

func ExampleInstrument() {
	rl := ratelimit.NewInMemory(nil)
	defer rl.Close()

	stop, err := otelratelimit.Instrument(rl, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer stop()
}
