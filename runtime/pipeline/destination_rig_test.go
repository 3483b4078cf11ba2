package pipeline_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/pipeline"
)

// notebook is a destination written by hand. It keeps lines as a file sink does, so that package consumer reads them.
type notebook struct {
	path   string
	limits producers.Limits

	mu sync.Mutex
	// refusal fails the next Send.
	refusal              error
	open, closes, sentID int
	// background counts the producers that attempts made.
	background int
}

// supply makes the pipeline's one sink, of no type, write to a notebook.
func (r *rig) supply() (*notebook, pipeline.Option) {
	r.config.Sinks, r.config.SettleTime = []gateway.Sink{{Name: "out"}}, 20*time.Millisecond
	n := r.notebook("out")
	return n, pipeline.WithDestination("out", n)
}

// notebook returns one that checks at the end that it was left open, and its producers were not.
func (r *rig) notebook(name string) *notebook {
	n := &notebook{path: filepath.Join(r.dir, name)}
	r.t.Cleanup(func() {
		if n.closes != 0 || n.open != 0 {
			r.t.Errorf("destination %s was closed %d times, and has %d open producers", name, n.closes, n.open)
		}
	})
	return n
}

func (n *notebook) update(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

func (n *notebook) Limits() producers.Limits { return n.limits }

func (n *notebook) Close() error {
	n.update(func() { n.closes++ })
	return nil
}

func (n *notebook) NewProducer(options producers.Options) producers.Producer {
	n.update(func() {
		n.open++
		if options.Background {
			n.background++
		}
	})
	return pen{printer{options}, n}
}

type pen struct {
	printer
	book *notebook
}

func (p pen) Send(message producers.Message) error {
	n := p.book
	n.mu.Lock()
	defer n.mu.Unlock()
	if refusal := n.refusal; refusal != nil {
		n.refusal = nil
		return refusal
	}
	if err := p.options.Guard(); err != nil {
		return err
	}
	if len(message.ID) > 0 {
		n.sentID++
	}
	line := p.options.Framing.Append(nil, message)
	if p.options.Framing.Binary && !message.Verbatim {
		line = append(base64.StdEncoding.AppendEncode(nil, line), '\n')
	}
	file, err := os.OpenFile(n.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Close())
}

func (p pen) Close() { p.book.update(func() { p.book.open-- }) }

func (n *notebook) holds(text string) bool {
	content, _ := os.ReadFile(n.path) // it may not exist yet
	return bytes.Contains(content, []byte(text))
}

// consume reads a sink's notebook as a consumer would, and returns each id's v.
func (r *rig) consume(sink gateway.Sink) map[string]string {
	r.t.Helper()
	rows := map[string]string{}
	options := consumer.Options{
		Format: sink.Format, Mode: sink.Mode, SchemaDir: filepath.Join(r.config.State.Dir, "schemas"),
		StopAtEnd: true, Log: slog.New(slog.NewTextHandler(r.t.Output(), nil)),
	}
	r.must(consumer.Read(r.context(), consumer.File(filepath.Join(r.dir, sink.Name)), options, func(_ context.Context, batch consumer.Batch) error {
		for _, e := range batch.Events {
			switch e.Op {
			case gateway.OpDDL:
			case gateway.OpDelete:
				delete(rows, fmt.Sprint(e.Key["id"]))
			default:
				rows[fmt.Sprint(e.Key["id"])] = fmt.Sprint(e.After["v"])
			}
		}
		return nil
	}))
	return rows
}
