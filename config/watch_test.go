package config_test

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/config"
	"github.com/ratelimit/ratelimit/internal/redistest"
)

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	assertNoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func buildNamedFile(names ...string) string {
	text := "policies:\n"
	for _, name := range names {
		text += "  - {name: " + name + ", limit: 5/h}\n"
	}
	return text
}

func writeTempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	writeFile(t, path, text)
	return path
}

func mustWatch(t *testing.T, rl *ratelimit.Limiter, path string, opts *config.Options) *config.Watcher {
	t.Helper()
	w, err := config.Watch(rl, path, opts)
	assertNoError(t, err)
	t.Cleanup(func() { w.Close() })
	return w
}

// assertAfterOneSecond checks the active policies and the counts of reloads. It runs in a synctest bubble.
func assertAfterOneSecond(t *testing.T, w *config.Watcher, names string, reloads, failures int) {
	t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	var actual []string
	for _, p := range w.Policies() {
		actual = append(actual, p.Name)
	}
	if s := w.Status(); strings.Join(actual, " ") != names || s.Reloads != reloads || s.Failures != failures {
		t.Errorf("active: %q, status %+v; expected %q, %d reloads and %d failures", actual, s, names, reloads, failures)
	}
}

func TestWatch_SaveStrategies(t *testing.T) {
	for name, save := range map[string]func(t *testing.T, path, text string){
		"overwritten": writeFile,
		"keeping the size and the time": func(t *testing.T, path, text string) {
			before, err := os.Stat(path)
			assertNoError(t, err)
			writeFile(t, path, text)
			assertNoError(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
		},
		"renamed over": func(t *testing.T, path, text string) {
			writeFile(t, path+".tmp", text)
			assertNoError(t, os.Rename(path+".tmp", path))
		},
		"renamed and recreated": func(t *testing.T, path, text string) {
			assertNoError(t, os.Rename(path, path+"~"))
			time.Sleep(300 * time.Millisecond)
			writeFile(t, path, text)
		},
		"in two steps, the first of them valid": func(t *testing.T, path, text string) {
			writeFile(t, path, text[:len(buildNamedFile("a"))])
			time.Sleep(100 * time.Millisecond)
			writeFile(t, path, text)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := writeTempFile(t, buildNamedFile("a", "z"))
				w := mustWatch(t, newFrozenLimiter(t), path, &config.Options{Logger: discardLogger})
				for i := range 10 {
					time.Sleep(30 * time.Millisecond) // so that the saves fall at every offset between two polls
					save(t, path, buildNamedFile("a", string(rune('b'+i))))
					assertAfterOneSecond(t, w, "a "+string(rune('b'+i)), i+1, 0)
				}
			})
		})
	}
}

func TestWatch_KubernetesSymlinkSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		t.Chdir(t.TempDir())
		publish := func(version string) {
			assertNoError(t, os.Mkdir(".."+version, 0o700))
			writeFile(t, ".."+version+"/limits.yaml", buildNamedFile(version))
			assertNoError(t, os.Symlink(".."+version, "..data_tmp"))
			assertNoError(t, os.Rename("..data_tmp", "..data"))
		}
		publish("v0")
		assertNoError(t, os.Symlink("..data/limits.yaml", "limits.yaml"))
		w := mustWatch(t, newFrozenLimiter(t), "limits.yaml", &config.Options{Logger: discardLogger})
		for i := 1; i <= 3; i++ {
			publish(fmt.Sprint("v", i))
			assertNoError(t, os.RemoveAll(fmt.Sprint("..v", i-1)))
			assertAfterOneSecond(t, w, fmt.Sprint("v", i), i, 0)
		}
	})
}

func TestWatch_FailedReloadKeepsPolicies(t *testing.T) {
	rejectB := func(f *config.File) error {
		if f.Policies()[0].Name == "b" {
			return errors.New("b is rejected")
		}
		return nil
	}
	for cause, corrupt := range map[string]func(t *testing.T, path string){
		"limits.yaml:3: unknown field": func(t *testing.T, path string) { writeFile(t, path, buildPolicyFile("limt: 1/s")) },
		"the file is empty":            func(t *testing.T, path string) { writeFile(t, path, "") },
		"larger than":                  func(t *testing.T, path string) { assertNoError(t, os.Truncate(path, 8<<20)) },
		"b is rejected":                func(t *testing.T, path string) { writeFile(t, path, buildNamedFile("b")) },
		"open ":                        func(t *testing.T, path string) { assertNoError(t, os.Remove(path)) },
	} {
		t.Run(cause, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log strings.Builder
				path := writeTempFile(t, buildNamedFile("a"))
				w := mustWatch(t, newFrozenLimiter(t), path, &config.Options{Logger: slog.New(slog.NewTextHandler(&log, nil)), Check: rejectB})
				loaded := w.Status().Loaded
				corrupt(t, path)
				assertAfterOneSecond(t, w, "a", 0, 1)
				assertAfterOneSecond(t, w, "a", 0, 1)
				if s := w.Status(); !strings.Contains(fmt.Sprint(s.Err), cause) || !s.Loaded.Equal(loaded) || s.Path != path {
					t.Errorf("status %+v", s)
				}

				writeFile(t, path, buildNamedFile("c"))
				assertAfterOneSecond(t, w, "c", 1, 1)
				if s := w.Status(); s.Err != nil || !s.Loaded.After(loaded) {
					t.Errorf("status %+v", s)
				}
				w.Close()
				if strings.Count(log.String(), cause) != 1 || strings.Count(log.String(), "a policy was removed") != 1 || !strings.Contains(log.String(), "policy=a") {
					t.Errorf("logged\n%s", &log)
				}
			})
		})
	}
}

func TestWatch_FailsOnInvalidFile(t *testing.T) {
	rl, checkErr := newFrozenLimiter(t), errors.New("no")
	if _, err := config.Watch(rl, "testdata/none.yaml", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
	if _, err := config.Watch(rl, "testdata/sample.yaml", &config.Options{Check: func(*config.File) error { return checkErr }}); !errors.Is(err, checkErr) {
		t.Error(err)
	}
	for _, path := range []string{"testdata", "testdata/pinned.txt"} {
		if _, err := config.Watch(rl, path, nil); err == nil {
			t.Errorf("%s is watched", path)
		}
	}
}

func TestWatcher_EnforcesAfterClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := writeTempFile(t, buildPolicyFile("limit: 0/s"))
		w := mustWatch(t, newFrozenLimiter(t), path, nil)
		assertAfterOneSecond(t, w, "p", 0, 0)
		w.Close()
		writeFile(t, path, buildNamedFile("b"))
		assertAfterOneSecond(t, w, "p", 0, 0)
		assertStatus(t, w.Middleware(okHandler), newRequest("GET /"), 429)
	})
}

func TestWatcher_ReloadsKeepCountsWithoutLeaks(t *testing.T) {
	version := func(i int) string {
		return buildPolicyFile(fmt.Sprintf("limit: %d/day", 2000+i)) + buildPolicyLines(fmt.Sprint("v", i, "-"), 5, "/other")
	}
	path := writeTempFile(t, version(0))
	w := mustWatch(t, newFrozenLimiter(t), path, &config.Options{Logger: discardLogger, Interval: time.Hour})
	h := w.Middleware(okHandler)
	var heap, goroutines int
	for i := 1; i <= 1000; i++ {
		writeFile(t, path, version(i))
		assertNoError(t, w.Reload())
		if actual := serveRequest(h, newRequest("GET /")).Header().Get("X-RateLimit-Remaining"); actual != "2000" {
			t.Fatalf("%s remaining of %d after %d requests", actual, 2000+i, i)
		}
		if i == 100 {
			heap, goroutines = measureLiveHeap(), runtime.NumGoroutine()
		}
	}
	if grown, more := measureLiveHeap()-heap, runtime.NumGoroutine()-goroutines; grown > 256<<10 || more > 0 {
		t.Errorf("%d more bytes and %d more goroutines", grown, more)
	}
}

func TestWatcher_LimitHoldsAcrossInstancesAndReloads(t *testing.T) {
	for name, start := range map[string]func(*testing.T) string{
		"miniredis": func(t *testing.T) string { return miniredis.RunT(t).Addr() },
		"Redis":     func(t *testing.T) string { return redistest.Start(t).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			rdb := redis.NewClient(&redis.Options{Addr: start(t)})
			defer rdb.Close()
			path := writeTempFile(t, buildPolicyFile("limit: sliding-log 50/h", "on_failure: closed"))
			var admitted atomic.Int64
			var callers sync.WaitGroup
			for range 2 {
				rl := ratelimit.New(rdb, &ratelimit.Options{Timeout: time.Minute})
				defer rl.Close()
				w := mustWatch(t, rl, path, &config.Options{Logger: discardLogger})
				h := w.Middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { admitted.Add(1) }))
				for range 4 {
					callers.Go(func() {
						for range 25 {
							serveRequest(h, newRequest("GET /"))
							if err := w.Reload(); err != nil {
								t.Error(err)
							}
						}
					})
				}
			}
			if callers.Wait(); admitted.Load() != 50 {
				t.Errorf("%d admitted, expected 50", admitted.Load())
			}
		})
	}
}
