// Package postgres is all that Sluice knows of Postgres 14 and later: its
// logical replication stream, its catalog, and the SQL that reads a split.
//
// It never publishes a table on which the application's writes would then
// fail, never waits for a lock that blocks them, and never continues a stream
// across a gap. The log and a read yield the same text for the same value,
// because both run under the same settings.
package postgres

import (
	"database/sql"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// Source is one Postgres database.
type Source struct {
	config gateway.Source
	log    *slog.Logger

	// login is replaced when the secrets have been read again.
	login atomic.Pointer[pgx.ConnConfig]
	// Splits have a pool of their own, so that they cannot starve short queries.
	control, reads *pgxpool.Pool
	hooks          *sql.DB

	passed passedSet
	orders orderCache
	// skipped has the oids of published tables whose changes a stream left out
	// because their name was not selected then.
	skipped sync.Map
	// silence is how long a stream waits for the server, in nanoseconds.
	silence atomic.Int64

	// captureMu serialises changes to the publication, and guards arrivals.
	captureMu sync.Mutex
	// arrivals is keyed by Captured.Identity. It is nil until the first Capture.
	arrivals map[string]*arrival
}

var _ source.Source = (*Source)(nil)

const (
	maxNameBytes   = 63
	defaultSilence = 20 * time.Second
)

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// New returns a source that connects on first use.
func New(config gateway.Source, log *slog.Logger) (*Source, error) {
	if !slotName.MatchString(config.Slot) {
		return nil, problem("set slot in the source block to at most 63 lower-case letters, digits and underscores",
			"%q cannot name a replication slot", config.Slot)
	}
	if name := config.Publication; name == "" || len(name) > maxNameBytes || strings.ContainsRune(name, 0) {
		return nil, problem("set publication in the source block to a name of at most 63 bytes", "%q cannot name a publication", name)
	}
	login, err := parseLogin(config)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	s := &Source{config: config, log: log}
	s.login.Store(login)
	s.silence.Store(int64(defaultSilence))
	if err := s.openPools(); err != nil {
		return nil, fmt.Errorf("prepare connections to Postgres: %w", err)
	}
	return s, nil
}

// Close ends the SQL connections. Streams are closed by their callers.
func (s *Source) Close() {
	s.control.Close()
	s.reads.Close()
	_ = s.hooks.Close() // it keeps no idle connection whose end could fail
}
