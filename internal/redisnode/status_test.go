package redisnode

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit/internal/redistest"
)

func (r *StatusReader) readUncached() []Status {
	r.readTime = time.Time{}
	return r.Read()
}

func closeWithTest[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestStatusReader_EachTopology(t *testing.T) {
	t.Parallel()
	a, b := redistest.Start(t), redistest.Start(t)
	for name, c := range map[string]struct {
		client  redis.UniversalClient
		masters int
	}{
		"single":   {a.Client(), 1},
		"RESP2":    {closeWithTest(t, redis.NewClient(&redis.Options{Addr: a.Addr, Protocol: 2})), 1},
		"ring":     {closeWithTest(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})), 2},
		"sentinel": {redistest.StartSentinel(t).Client(), 1},
		"cluster":  {redistest.StartCluster(t, 3, 1).Client(), 3},
	} {
		nodes := NewStatusReader(c.client).Read()
		if len(nodes) != c.masters {
			t.Errorf("%s: got %+v, expected %d nodes", name, nodes, c.masters)
		}
		for _, n := range nodes {
			if n.Err != nil || n.Memory == nil || n.Memory.Used < 100_000 || n.Memory.Max != 0 || n.Memory.Eviction != "noeviction" {
				t.Errorf("%s: got %+v with %+v", name, n, n.Memory)
			}
		}
	}
}

type commandCounter struct{ pings, infos atomic.Int32 }

func (*commandCounter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*commandCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (c *commandCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		switch cmds[0].Name() {
		case "ping":
			c.pings.Add(1)
		case "info":
			c.infos.Add(1)
		}
		return next(ctx, cmds)
	}
}

func TestStatusReader_DeniedCommandsAreNotRepeated(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all", "-info", "-ping")
	client, sent := closeWithTest(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})), new(commandCounter)
	client.AddHook(sent)
	r := NewStatusReader(client)
	for range 3 {
		if n := r.readUncached()[0]; n.Err != nil || n.Memory != nil {
			t.Errorf("got %+v, expected a node that is up and has no memory", n)
		}
	}
	r.Read()
	if pings, infos := sent.pings.Load(), sent.infos.Load(); pings != 3 || infos != 1 {
		t.Errorf("sent %d PING and %d INFO, expected 3 and 1", pings, infos)
	}

	wrong := closeWithTest(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "wrong"}))
	if n := NewStatusReader(wrong).Read()[0]; n.Err == nil {
		t.Error("a node that refuses the password counts as up")
	}
}

func TestStatusReader_Miniredis(t *testing.T) {
	client := closeWithTest(t, redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()}))
	if n := NewStatusReader(client).Read()[0]; n.Err != nil {
		t.Errorf("got %+v", n)
	}
}

func TestStatusReader_SilentNodeHoldsOneCall(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, sent := closeWithTest(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})), new(commandCounter)
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	client.AddHook(sent)
	if err := server.Freeze(); err != nil {
		t.Fatal(err)
	}
	r := NewStatusReader(client)
	for range 3 {
		if n := r.readUncached()[0]; n.Err == nil || n.Name != server.Addr {
			t.Fatalf("got %+v, expected it down", n)
		}
	}
	if pings := sent.pings.Load(); pings != 1 {
		t.Errorf("%d calls hang, expected 1", pings)
	}
	if err := server.Thaw(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(20 * time.Second); r.readUncached()[0].Err != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it is still down")
		}
	}
}

func TestStatusReader_DeadClusterNode(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	r := NewStatusReader(cluster.Client())
	r.Read()
	dead := cluster.Servers[1]
	dead.Kill()
	nodes := r.readUncached()
	for _, n := range nodes {
		if (n.Err != nil) != (n.Name == dead.Addr) {
			t.Errorf("got %+v, and the dead one is %s", n, dead.Addr)
		}
	}
	if len(nodes) != 3 {
		t.Errorf("got %d nodes, expected 3", len(nodes))
	}

	unseen := closeWithTest(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{dead.Addr}}))
	if nodes := NewStatusReader(unseen).Read(); len(nodes) != 1 || nodes[0].Err == nil {
		t.Errorf("a Cluster that never answered gave %+v, expected one node that is down", nodes)
	}
}
