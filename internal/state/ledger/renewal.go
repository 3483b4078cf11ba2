package ledger

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
)

// HowToReset is the end of the fix for a sink whose keys would change lanes.
func HowToReset(sink string) string {
	return fmt.Sprintf("run `sluice reset --sink %s`, which starts that sink alone over from a new snapshot", sink)
}

// Layout describes all that chooses an event's lane.
func Layout(lanes int, by gateway.Partitioning, blocks []Block) string {
	if lanes == 1 {
		by = ""
	}
	var groups []string
	for _, block := range blocks {
		if block.Group != "" {
			groups = append(groups, block.Table+"="+block.Group)
		}
	}
	slices.Sort(groups)
	return fmt.Sprintf("%d %s %q", lanes, by, groups)
}

// Layout is the one that a sink has run with.
func (h *Head) Layout(sink string) string {
	return Layout(h.Sinks[sink].Lanes, h.Sinks[sink].PartitionBy, h.Blocks[sink])
}

// Declared is a pipeline file, and by sink what the state keeps of it.
type Declared struct {
	*gateway.Pipeline
	Blocks       map[string][]Block
	Destinations map[string]Destination
}

// Renewal is what becomes of the sinks that start over.
type Renewal struct {
	// Update must be stored before anything is sent, if it has anything.
	Update state.Update
	// Waiting has the requests that are left.
	Waiting []state.Request
	// Reset names the sinks that were asked to start over, and Moved those that have another destination.
	Reset, Moved []string
	// Discarded has the records of their buffers, whose segments are of no more use.
	Discarded map[string]*Delivery
}

// Renew brings the book to where a leader with this file would start: it carries out the requests to
// reset a sink, and takes a sink that has another destination for a new one. It does no I/O.
func (b *Book) Renew(now time.Time, file Declared, requests []state.Request) (Renewal, error) {
	r := Renewal{Update: state.Update{Put: map[string][]byte{}}, Discarded: map[string]*Delivery{}}
	asked := b.resets(file, requests, &r.Update)
	r.Waiting = slices.DeleteFunc(slices.Clone(requests), func(request state.Request) bool { return slices.Contains(r.Update.Handled, request.ID) })
	for i := range file.Sinks {
		sink := &file.Sinks[i]
		stored, known := b.Head.Sinks[sink.Name]
		if !known {
			continue
		}
		here := file.Destinations[sink.Name]
		joined, same := here.join(stored.Destination)
		if delivery := b.Deliveries[sink.Name]; !same && asked[sink.Name] == nil && delivery != nil && delivery.Segments != nil {
			return r, &gateway.Problem{
				Err: fmt.Errorf("sink %q has %d bytes to deliver to %s, and the file now names %s", sink.Name, delivery.Bytes, stored.Destination, here),
				Fix: "put the old destination back until `sluice status` shows the sink as ok; or, to give that buffer up, " + HowToReset(sink.Name),
			}
		}
		if stored.Destination = joined; !same {
			stored.Destination = here
		}
		switch {
		case asked[sink.Name] != nil:
			stored.Ahead = b.Head.nextGeneration(now)
			b.leave(now, sink.Name, &r)
			b.resend(sink.Name, asked[sink.Name], &r.Update)
			r.Reset = append(r.Reset, sink.Name)
		case !same:
			b.leave(now, sink.Name, &r)
			b.forget(sink.Name, &r.Update)
			r.Moved = append(r.Moved, sink.Name)
		default:
			b.Head.Sinks[sink.Name] = stored
			continue
		}
		stored.Lanes, stored.PartitionBy, stored.First = sink.Lanes, sink.PartitionBy, gateway.Position{}
		if b.Head.Sinks[sink.Name] = stored; b.Head.Blocks == nil {
			b.Head.Blocks = map[string][]Block{}
		}
		b.Head.Blocks[sink.Name] = file.Blocks[sink.Name]
	}
	if len(r.Reset)+len(r.Moved) > 0 {
		r.Update.Put[HeadRecord] = Encode(&b.Head)
	}
	return r, nil
}

// resets returns, by sink, the ids of the requests to carry out. One that was made
// with other lanes waits while the file still has those that the sink has run with,
// and no longer than the sink's next reset: it would otherwise strike at some later change of the file.
func (b *Book) resets(file Declared, requests []state.Request, update *state.Update) map[string][]string {
	asked, waiting := map[string][]string{}, map[string][]string{}
	for _, stored := range requests {
		var request Request
		if json.Unmarshal(stored.Body, &request) != nil || request.Reset == "" {
			continue
		}
		_, known := b.Head.Sinks[request.Sink]
		if i := slices.IndexFunc(file.Sinks, func(s gateway.Sink) bool { return s.Name == request.Sink }); i >= 0 && known {
			layout := Layout(file.Sinks[i].Lanes, file.Sinks[i].PartitionBy, file.Blocks[request.Sink])
			if layout != request.Reset && layout == b.Head.Layout(request.Sink) {
				waiting[request.Sink] = append(waiting[request.Sink], stored.ID)
				continue
			}
			asked[request.Sink] = append(asked[request.Sink], stored.ID)
			update.Handled = append(update.Handled, waiting[request.Sink]...)
			delete(waiting, request.Sink)
		}
		update.Handled = append(update.Handled, stored.ID)
	}
	return asked
}

func omit(names []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(other string) bool { return other == name })
}

// leave takes a sink out of what is under way: its buffer, and the snapshots that have no TRUNCATE left to send.
func (b *Book) leave(now time.Time, sink string, r *Renewal) {
	if delivery := b.Deliveries[sink]; delivery != nil {
		r.Discarded[sink], r.Update.Delete = delivery, append(r.Update.Delete, DeliveryRecord(sink))
		delete(b.Deliveries, sink)
	}
	for _, job := range b.Jobs {
		if !job.Owed() || job.Clear || !slices.Contains(job.Sinks, sink) {
			continue
		}
		job.Sinks, job.Withhold, job.Marked = omit(job.Sinks, sink), omit(job.Withhold, sink), omit(job.Marked, sink)
		if len(job.Sinks) == 0 {
			job.State, job.Error, job.EndedAt = Cancelled, "its sink started over", now
			job.Pieces, job.Keys, job.Planned, job.End, job.Held, job.Paused = nil, nil, nil, nil, false, ""
		}
		r.Update.Put[JobRecord(job.ID)] = Encode(job)
	}
}

// resend schedules a snapshot of each table whose rows the sink takes. It withholds nothing, since consumers hold rows.
func (b *Book) resend(sink string, requests []string, update *state.Update) {
	for _, table := range b.SortedTables() {
		clears := func(job *Job) bool { return job.Table == table.Name && job.Clear && slices.Contains(job.Sinks, sink) }
		if table.Gone || table.Unlisted || !slices.Contains(table.Sinks, sink) || slices.ContainsFunc(b.Jobs, clears) {
			continue
		}
		job := &Job{ID: NewID(), Table: table.Name, Sinks: []string{sink}, Needed: true, Requests: requests, State: Waiting}
		for _, earlier := range b.Jobs {
			if earlier.Table == table.Name && earlier.Whole() {
				job.EstimatedRows = max(earlier.EstimatedRows, earlier.Rows)
			}
		}
		b.Jobs, update.Put[JobRecord(job.ID)] = append(b.Jobs, job), Encode(job)
	}
}

// forget makes every table new to a sink.
func (b *Book) forget(sink string, update *state.Update) {
	for _, table := range b.Tables {
		table.Sinks, table.Listeners, table.Former = omit(table.Sinks, sink), omit(table.Listeners, sink), omit(table.Former, sink)
		delete(table.Omits, sink)
		delete(table.Stale, sink)
		delete(table.Bases, sink)
		update.Put[TableRecord(table.Name)] = Encode(table)
	}
	for _, job := range b.Jobs {
		if job.Clear && slices.Contains(job.Sinks, sink) {
			job.Sinks = omit(job.Sinks, sink)
			update.Put[JobRecord(job.ID)] = Encode(job)
		}
	}
}
