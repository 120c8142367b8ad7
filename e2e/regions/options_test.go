package regions

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func TestOptions_InvalidRegionsPanic(t *testing.T) {
	client := redistest.Start(t).Client()
	withRegion := func(name string, client redis.UniversalClient) *ratelimit.Options {
		return &ratelimit.Options{Regions: map[string]redis.UniversalClient{name: client}}
	}
	for expected, construct := range map[string]func(){
		`Options.Regions["eu"]`:      func() { ratelimit.New(client, withRegion("eu", nil)) },
		`Options.Regions[""]`:        func() { ratelimit.New(client, withRegion("", client)) },
		"Options.RegionSyncInterval": func() { ratelimit.New(client, &ratelimit.Options{RegionSyncInterval: -1}) },
		"requires a local Redis":     func() { ratelimit.NewInMemory(withRegion("eu", client)) },
	} {
		t.Run(expected, func(t *testing.T) {
			defer func() {
				if message := fmt.Sprint(recover()); !strings.Contains(message, expected) {
					t.Errorf("panic = %s, expected it to contain %s", message, expected)
				}
			}()
			construct()
		})
	}
}

func TestOptions_LocalRedisAsRegionIsReported(t *testing.T) {
	client := redistest.Start(t).Client()
	l := ratelimit.New(client, &ratelimit.Options{Regions: map[string]redis.UniversalClient{"eu": client}, Logger: slog.New(slog.DiscardHandler)})
	defer l.Close()
	waitUntil(t, "the status reports the duplicate", func() bool { return errors.Is(l.RegionStatuses()[0].Err, ratelimit.ErrDuplicateRegion) })
}
