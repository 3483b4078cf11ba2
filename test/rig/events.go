package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/format/compress"
	"github.com/sluice/sluice/internal/format/kpl"
)

// Messages returns the bodies that a sink has stored, in the order of storing, unpacked and expanded. A file's are its whole lines.
func (p *Pipeline) Messages(sink string) (bodies [][]byte) {
	p.t.Helper()
	bodies = p.stored(sink)
	for i, frame := range bodies {
		if !compress.Is(frame) {
			continue
		}
		body, known := p.expanded.Load(string(frame))
		if !known {
			var err error
			if body, err = compress.Expand(nil, frame); err != nil {
				p.t.Fatalf("message %d of sink %s: %v", i, sink, err)
			}
			p.expanded.Store(string(frame), body)
		}
		bodies[i] = body.([]byte)
	}
	return bodies
}

func (p *Pipeline) stored(sink string) (bodies [][]byte) {
	p.t.Helper()
	if stream := p.Cloud.Stream(sink); stream != nil {
		for _, record := range stream.Records() {
			if !kpl.Is(record.Data) {
				bodies = append(bodies, record.Data)
				continue
			}
			records, err := kpl.Unpack(record.Data)
			if err != nil {
				p.t.Fatalf("a record of sink %s: %v", sink, err)
			}
			bodies = append(bodies, records...)
		}
		return bodies
	}
	if queue := p.Cloud.Queue(sink + ".fifo"); queue != nil {
		for _, message := range queue.Messages() {
			bodies = append(bodies, message.Body)
		}
		return bodies
	}
	data, err := os.ReadFile(p.Path(sink))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.t.Fatalf("read sink %s: %v", sink, err)
	}
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		bodies = append(bodies, line)
	}
	return bodies
}

// Event is one line of the json format.
type Event struct {
	Op            string
	Before, After json.RawMessage
	Source        struct{ Table string }
	Transaction   struct{ ID string }
	// ID and EventCount belong to begin and end lines, and DDL and Columns to ddl lines.
	ID         string
	EventCount int `json:"event_count"`
	DDL        string
	Columns    []struct{ Name string }
	Sluice     struct {
		Kind, ID, Position string
		Lane, Lanes        int
		Replay             bool
		Key                json.RawMessage
	}
	// Group is sluice.group, which the type above cannot gain without a break.
	Group json.RawMessage `json:"-"`
	// Rows and SweepBelow are sluice.rows and sluice.sweep_below, at a snapshot's end.
	Rows       *int   `json:"-"`
	SweepBelow string `json:"-"`
}

// UnmarshalJSON reads a line.
func (e *Event) UnmarshalJSON(line []byte) error {
	type plain Event
	if err := json.Unmarshal(line, (*plain)(e)); err != nil || !e.IsMarker() && !bytes.Contains(line, []byte(`"group":`)) {
		return err
	}
	var rest struct {
		Sluice struct {
			Group      json.RawMessage
			Rows       *int
			SweepBelow string `json:"sweep_below"`
		}
	}
	err := json.Unmarshal(line, &rest)
	e.Group, e.Rows, e.SweepBelow = rest.Sluice.Group, rest.Sluice.Rows, rest.Sluice.SweepBelow
	return err
}

// Events returns what a sink in json, debezium, maxwell or dms has stored, in the order of storing.
func (p *Pipeline) Events(sink string) (events []Event) {
	p.t.Helper()
	read := func(line []byte, e *Event) error { return json.Unmarshal(line, e) }
	if slices.ContainsFunc(p.Sinks, func(s Sink) bool { return s.name() == sink && dropInFormat.MatchString(s.Lines) }) {
		read = readDropIn
	}
	for _, body := range p.Messages(sink) {
		for line := range bytes.Lines(body) {
			var event Event
			if err := read(line, &event); err != nil || line[len(line)-1] != '\n' {
				p.t.Fatalf("sink %s has a line that is not whole JSON (%v): %.300q", sink, err, line)
			}
			events = append(events, event)
		}
	}
	return events
}
