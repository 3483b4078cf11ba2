package simulation

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

const (
	tick = 100 * time.Millisecond
	// longestRun is how many ticks a run may take before it counts as stuck.
	longestRun = 20_000
)

// safeguard names something that a run can go without, to show that the checks notice.
type safeguard string

const (
	replay            safeguard = "the replay"
	visibilityWait    safeguard = "the visibility wait"
	settleTime        safeguard = "the settle time"
	checkpointHold    safeguard = "the checkpoint's wait for open windows"
	visibleCheckpoint safeguard = "the checkpoint's wait for visibility"
)

type world struct {
	random    *rand.Rand
	semantics gateway.Semantics
	without   safeguard
	direct    bool
	snapshot  gateway.Snapshot
	// speed bounds the changes read in a tick. Writes and faults go on until calmAt.
	speed, calmAt int

	now, ids  int
	db        *database
	sink      sink
	state     store
	functions []*function
	// current is nil until electAt.
	current *leader
	electAt int

	// restarted says that a snapshot lost its durable rows, and so stopped withholding.
	restarted bool
	err       error
}

func (w *world) clock() time.Time { return time.Unix(1e9, 0).Add(time.Duration(w.now) * tick) }

// fault is true once in so many times, until the calm.
func (w *world) fault(oneIn int) bool { return w.now < w.calmAt && w.random.IntN(oneIn) == 0 }

func (w *world) must(err error) { w.err = errors.Join(w.err, err) }

func (w *world) settle() int {
	if w.without == settleTime {
		return 0
	}
	return settleTicks
}

// run plays one history, and returns the first promise that it breaks.
func run(seed uint64, semantics gateway.Semantics, without safeguard) error {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{
		random: random, semantics: semantics, without: without, db: newDatabase(random),
		direct: semantics == gateway.AtLeastOnce && random.IntN(5) > 0,
		speed:  2 + random.IntN(6), calmAt: 20 + random.IntN(160),
		snapshot: gateway.Snapshot{
			SplitRows: 1 + random.IntN(5), Concurrency: 1 + random.IntN(3), MaxAttempts: 2 + random.IntN(6),
			RowsPerSecond: random.IntN(2) * 100, AttemptTimeout: time.Minute,
		},
		state: store{
			records: map[string][]byte{ledger.HeadRecord: ledger.Encode(&ledger.Head{Phase: ledger.Streaming, Generation: 1})},
			staged:  map[string][]change{}, patches: map[string][]gateway.Row{},
		},
	}
	// Writes stop at a random time, so that no later change hides a stale row.
	writesEnd := random.IntN(w.calmAt)
	for ; w.err == nil; w.now++ {
		if w.now > longestRun {
			return errors.New("the run never caught up")
		}
		if w.now < writesEnd && random.IntN(2) == 0 {
			w.db.write(random, w.now)
		}
		w.db.tick(w.now)
		w.sink.tick(w.now)
		w.functions = slices.DeleteFunc(w.functions, func(f *function) bool {
			outcome := f.tick(w)
			if outcome != nil && f.leader == w.current {
				f.leader.machine.Ended(w.clock(), f.attempt, *outcome)
			}
			return outcome != nil
		})
		if w.lead() {
			return errors.Join(w.err, w.check())
		}
	}
	return w.err
}

// lead gives the leader its turn, and reports whether the run is over.
func (w *world) lead() bool {
	if w.current == nil {
		if w.now >= w.electAt {
			w.current = newLeader(w)
		}
		return false
	}
	l := w.current
	l.tick()
	switch {
	case w.fault(50):
		w.crash()
	case w.fault(200):
		l.draining = true
		l.machine.Stop()
	case w.fault(120):
		l.machine.Add(w.clock(), &ledger.Job{Table: table.TableName, Sinks: []string{"sink"}})
	case w.fault(120):
		l.machine.Cancel(w.clock(), "", func(job *ledger.Job) bool { return !job.Needed })
	case l.draining && l.drained():
		l.save()
		l.makeDurable()
		w.current, w.electAt = nil, w.now
	case w.now > w.calmAt && l.machine.Idle():
		if l.machine.Revive(); l.machine.Idle() {
			return l.drained() && l.place == uint64(len(w.db.log)) && len(w.sink.inFlight) == 0 && len(w.db.invisible) == 0
		}
	}
	return false
}

func (w *world) crash() {
	for _, f := range w.functions {
		f.revoke(w)
	}
	if w.random.IntN(2) == 0 {
		w.current.makeDurable()
	}
	if w.random.IntN(30) == 0 {
		clear(w.state.staged) // the store breaks its promise, too
	}
	w.current, w.electAt = nil, w.now+claimTicks+w.settle()
}
