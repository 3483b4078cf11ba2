package redis

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/statetest"
	"github.com/sluice/sluice/test/testbed"
)

// lossyProxy cuts the connection in place of the first answer to each script. It takes
// one read for one message, which holds for small ones on loopback.
type lossyProxy struct {
	url, target string

	mu      sync.Mutex
	scripts []string
}

func startLossyProxy(t *testing.T, server *testbed.Redis) *lossyProxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &lossyProxy{url: server.URLVia(listener.Addr().String()), target: server.Addr}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			wg.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		wg.Wait()
	})
	return p
}

func relay(to, from net.Conn, pass func([]byte) bool) bool {
	message := make([]byte, 16<<10)
	n, err := from.Read(message)
	if err != nil || !pass(message[:n]) {
		return false
	}
	_, err = to.Write(message[:n])
	return err == nil
}

func (p *lossyProxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	var request []byte
	for open := true; open; {
		open = relay(server, client, func(message []byte) bool { request = message; return true }) &&
			relay(client, server, func(answer []byte) bool {
				p.mu.Lock()
				defer p.mu.Unlock()
				if !bytes.Contains(request, []byte("\r\neval")) || answer[0] == '-' || slices.Contains(p.scripts, string(request)) {
					return true
				}
				p.scripts = append(p.scripts, string(request))
				return false
			})
	}
}

// replay sends the server a late copy of every script so far, newest first.
func (p *lossyProxy) replay(t *testing.T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	server, err := net.Dial("tcp", p.target)
	must(t, err)
	defer func() { _ = server.Close() }()
	if len(p.scripts) == 0 {
		t.Fatal("no answer was lost")
	}
	for _, script := range slices.Backward(p.scripts) {
		_, err = server.Write([]byte(script))
		must(t, err)
		_, err = server.Read(make([]byte, 16<<10))
		must(t, err)
	}
}

func TestLostAnswersAndLateCopiesDoNoHarm(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testbed.StartRedis(t)
	proxy := startLossyProxy(t, server)
	store := open(t, proxy.url)
	must(t, store.Request(ctx, state.Request{ID: "r"}))
	lease, err := store.Lead(ctx, long)
	must(t, err)
	must(t, lease.Save(ctx, put("a", "1")))
	update := put("a", "2")
	update.Handled = []string{"r"}
	must(t, lease.Save(ctx, update))
	claim := statetest.Claim(t, store, lease, "attempt", statetest.Long)
	must(t, claim.Stage(ctx, 0, []byte("rows")))
	must(t, claim.Finish(ctx, nil))
	statetest.WantStatus(t, lease, "attempt", state.Finished)
	must(t, lease.Forget(ctx, "attempt"))
	must(t, lease.DropBlob(ctx, "attempt"))

	proxy.replay(t)
	statetest.WantRecords(t, store, map[string]string{"a": "2"})
	statetest.WantStatus(t, lease, "attempt", state.Over)
	blobs, err := lease.Blobs(ctx)
	must(t, err)
	if requests := statetest.Read(t, store).Requests; len(requests)+len(blobs) > 0 {
		t.Fatalf("requests %q and blobs %q came back", requests, blobs)
	}
	must(t, lease.Offer(ctx, "next"))
	statetest.WantStatus(t, lease, "next", state.Offered)

	must(t, lease.Erase(ctx))
	must(t, lease.Release(ctx))
	if keys := server.Do(t, "DBSIZE"); keys != int64(0) {
		t.Fatalf("%v keys remain", keys)
	}
}
