package modes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const accounts, opening = 120, 1000

var errTotal = errors.New("the total is wrong")

// bank is a consumer that adds up the accounts after every transaction, once the snapshot has ended.
type bank struct {
	rows          versions
	balances      map[int]int
	read          map[int]bool
	total, audits int
	last          gateway.Position
}

func newBank() *bank { return &bank{rows: versions{}, balances: map[int]int{}, read: map[int]bool{}} }

func (b *bank) apply(batch consumer.Batch) error {
	for transaction := range batch.Transactions() {
		for _, e := range transaction {
			if e.Position.Compare(b.last) < 0 {
				return fmt.Errorf("%s comes after %s", e.ID, b.last)
			}
			if err := b.rows.apply(e.Op, e.After); err != nil {
				return err
			}
			id, balance := number(e.After["id"]), number(e.After["balance"])
			b.total += balance - b.balances[id]
			if b.balances[id], b.last = balance, e.Position; e.Op == gateway.OpRead {
				b.read[id] = true
			}
		}
		if len(b.read) < accounts {
			continue
		}
		if b.audits++; b.total != accounts*opening {
			return fmt.Errorf("%w after transaction %q: %d", errTotal, transaction[0].Transaction, b.total)
		}
	}
	return nil
}

// joinLanes does by sorting what a consumer does as events arrive, and holds each transaction to its count.
func joinLanes(events []format.Event) (batch consumer.Batch, fragments int, err error) {
	slices.SortStableFunc(events, func(a, b format.Event) int { return a.Position.Compare(b.Position) })
	rows, counts := map[string]int64{}, map[string]int64{}
	for _, e := range events {
		if e.Transaction != "" {
			rows[e.Transaction]++
			counts[e.Transaction], fragments = max(counts[e.Transaction], e.Count), max(fragments, e.Fragment)
			if e.Order != rows[e.Transaction] {
				return batch, 0, fmt.Errorf("row %d of transaction %s has the order %d", rows[e.Transaction], e.Transaction, e.Order)
			}
		}
		batch.Events = append(batch.Events, consumer.Event{Op: e.Op, ID: e.ID, Position: e.Position, After: e.After, Transaction: e.Transaction})
	}
	if !maps.Equal(rows, counts) {
		err = errors.New("a transaction has another number of rows than it says")
	}
	return batch, fragments, err
}

func TestEveryTransactionKeepsTheTotal(t *testing.T) {
	onBothDatabases(t, "exactly_once", "at_least_once", func(t *testing.T, db *testbed.Database, semantics string) {
		sinks := []sink{
			{"sqs", gateway.TxnConsistent, gateway.JSON, 1, ""},
			{"sqs", gateway.TxnConsistent, gateway.Canal, 4, ""},
			{"kinesis", gateway.TxnConsistent, gateway.Canal, 1, ""},
			{"kinesis", gateway.TxnConsistent, gateway.JSON, 8, ""},
			{"kinesis", gateway.TxnConsistent, gateway.CanalJSON, 8, ""},
			{"kinesis", gateway.TxnConsistent, gateway.OpenProtocol, 8, ""},
		}
		db.Exec(t, "create table accounts (id int primary key, version int not null, balance int not null)")
		db.Exec(t, "insert into accounts values "+values(accounts, fmt.Sprint("1, ", opening)))
		p := rig.New(t, db, rig.Config{Semantics: semantics, Tables: []string{"accounts"}, Sinks: blocks(sinks), Snapshot: "split_rows = 40"})
		// A transaction of all accounts then takes more messages than one receive returns.
		p.Cloud.Queue(sinks[0].name()+".fifo").SetAttribute("MaximumMessageSize", "4096")
		banks, finishes := make([]*bank, len(sinks)), make([]func() error, len(sinks))
		for i, s := range sinks {
			banks[i] = newBank()
			finishes[i] = follow(t, p, s, banks[i].apply)
		}

		var alone sync.RWMutex // Updating all accounts would deadlock with a transfer.
		transfer := func(random *rand.Rand) error {
			alone.RLock()
			defer alone.RUnlock()
			from, amount := 1+random.IntN(accounts-1), random.IntN(200)-100
			const move = "update accounts set version = version + 1, balance = balance + %d where id = %d;"
			_, err := db.DB.Exec("begin;" + fmt.Sprintf(move, -amount, from) + fmt.Sprintf(move, amount, from+1+random.IntN(accounts-from)) + "commit")
			return err
		}
		rounds := 0
		streamThroughFaults(t, p, transfer, func() {
			alone.Lock()
			defer alone.Unlock()
			db.Exec(t, fmt.Sprintf("update accounts set version = version + 1, balance = balance + case id when 1 then %d else -1 end", accounts-1))
			switch stream := p.Cloud.Stream(sinks[3].name()); rounds {
			case 1:
				stream.Split(0)
			case 3:
				stream.Merge(1)
			}
			rounds++
		})
		// The faults may have held the snapshot up until now, and totals count only after it.
		for seed := range uint64(20) {
			if err := transfer(rand.New(rand.NewPCG(seed, 0))); err != nil {
				t.Fatal(err)
			}
		}
		p.CatchUp()

		for i, s := range sinks {
			events, resends := firstCopies(t, p, s)
			joined, fragments, err := joinLanes(events)
			raw := newBank()
			if err = cmp.Or(err, raw.apply(joined), raw.rows.equal(t, db, "accounts")); err != nil || i == 0 && fragments <= 10 {
				t.Errorf("sink %s, with up to %d fragments: %v", s.name(), fragments, err)
			}
			if err := cmp.Or(finishes[i](), banks[i].rows.equal(t, db, "accounts")); err != nil || banks[i].audits != raw.audits || raw.audits < 20 {
				t.Errorf("the consumer of %s added up %d times, and the lanes allow %d: %v", s.name(), banks[i].audits, raw.audits, err)
			}
			if queue := p.Cloud.Queue(s.name() + ".fifo"); queue != nil && queue.Depth() > 0 {
				t.Errorf("%d messages are left in %s", queue.Depth(), s.name())
			}
			t.Logf("sink %s: %d events, %d resends, up to %d fragments, %d totals", s.name(), len(events), resends, fragments, banks[i].audits)

			// The same check, on a reader that takes each lane's part for a transaction.
			for j := range joined.Events {
				joined.Events[j].Transaction += fmt.Sprint("/", events[j].Lane)
			}
			if err := newBank().apply(joined); s.lanes > 1 && !errors.Is(err, errTotal) {
				t.Errorf("sink %s: the check misses a torn transaction: %v", s.name(), err)
			}
		}
	})
}

func TestLargeTransactionPassesInBoundedMemory(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
		t.Run(string(kind), func(t *testing.T) {
			db := testbed.NewDatabase(t, kind)
			sinks := []sink{{"kinesis", gateway.TxnConsistent, gateway.JSON, 1, ""}, {"kinesis", gateway.TxnConsistent, gateway.OpenProtocol, 8, ""}}
			db.Exec(t, "create table wide (id int primary key, filler text); create table thousand (n int, unused int)")
			db.Exec(t, "insert into thousand values "+values(1000, "0"))
			p := rig.New(t, db, rig.Config{Tables: []string{"wide"}, Sinks: blocks(sinks), RealTimes: true})
			p.CatchUp()
			// Either size is more than the streamer holds of one transaction.
			rows, width := testbed.Scale(5000, 1_000_000), testbed.Scale(1600, 200)
			insert := fmt.Sprintf("insert into wide select (a.n - 1) * 1000 + b.n, repeat('x', %d) from thousand a, thousand b where a.n <= %d", width, rows/1000)
			if _, err := db.DB.ExecContext(t.Context(), insert); err != nil { // On a busy machine it outlasts db.Exec's patience.
				t.Fatal(err)
			}
			peak := p.CatchUp().PeakRSS()
			if t.Logf("%d rows: the streamer's peak was %d MB", rows, peak/1e6); peak == 0 || peak > 200e6 {
				t.Errorf("the streamer's peak was %d bytes, want under 200 MB", peak)
			}
			for _, s := range sinks {
				from, options := reading(p, s)
				options.StopAtEnd = true
				var sizes []int
				ids := map[int]bool{}
				err := consumer.Read(t.Context(), from, options, func(_ context.Context, batch consumer.Batch) error {
					for transaction := range batch.Transactions() {
						sizes = append(sizes, len(transaction))
						for _, e := range transaction {
							ids[number(e.Key["id"])] = true
						}
					}
					return nil
				})
				if err != nil || !slices.Equal(sizes, []int{rows}) || len(ids) != rows {
					t.Errorf("sink %s gave transactions of %v rows with %d keys, want one of %d: %v", s.name(), sizes, len(ids), rows, err)
				}
			}
		})
	}
}
