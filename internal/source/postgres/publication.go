package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
)

// publication is the one that the source names, whether or not it exists.
type publication struct {
	sql                                  string
	exists, owned                        bool
	inserts, updates, deletes, truncates bool
	viaRoot                              bool
	// managed says that Sluice created it for this slot. Any other is never altered.
	managed bool
	mark    mark
}

// mark is kept in the comment on a publication that Sluice created. A slot can
// have no comment, so this also says whose the slot is.
type mark struct {
	Slot  string `json:"slot"`
	Owner string `json:"owner"`
	// Arriving lists the tables whose earlier writers may still be running. It
	// is written together with the ADD TABLE, and so outlives a crash.
	Arriving []uint32 `json:"arriving,omitempty"`
}

const markPrefix = "Managed by Sluice; do not edit. "

// ownerName is the application_name of an owner's connections to the slot, and its name in a mark.
func ownerName(owner string) string {
	sum := sha256.Sum256([]byte(owner))
	return "sluice_" + hex.EncodeToString(sum[:10])
}

const publicationQuery = `
SELECT quote_ident($1), p.oid IS NOT NULL, coalesce(pg_has_role(p.pubowner, 'USAGE'), false),
       p.pubinsert IS TRUE, p.pubupdate IS TRUE, p.pubdelete IS TRUE, p.pubtruncate IS TRUE, p.pubviaroot IS TRUE,
       coalesce(obj_description(p.oid, 'pg_publication'), '')
FROM (SELECT) one LEFT JOIN pg_publication p ON p.pubname = $1::text`

func (s *Source) loadPublication(ctx context.Context, conn *pgx.Conn) (p publication, err error) {
	var comment string
	err = conn.QueryRow(ctx, publicationQuery, s.config.Publication).
		Scan(&p.sql, &p.exists, &p.owned, &p.inserts, &p.updates, &p.deletes, &p.truncates, &p.viaRoot, &comment)
	if err != nil {
		return p, fmt.Errorf("look up the publication: %w", err)
	}
	text, marked := strings.CutPrefix(comment, markPrefix)
	p.managed = marked && json.Unmarshal([]byte(text), &p.mark) == nil && p.mark.Slot == s.config.Slot
	return p, nil
}

// anothers reports whether Sluice created the publication for another state than the owner's.
func (p *publication) anothers(owner string) bool {
	return p.managed && p.mark.Owner != ownerName(owner)
}

func (p *publication) commentSQL(m mark) string {
	text, _ := json.Marshal(m) // strings and numbers always encode
	return "COMMENT ON PUBLICATION " + p.sql + " IS " + literal(markPrefix+string(text))
}

func (p *publication) viaRootFix() string {
	return "if its other subscribers allow, run: ALTER PUBLICATION " + p.sql + " SET (publish_via_partition_root = true)"
}

func (p *publication) dropped() error {
	return lost("the log has nothing for the time without it", "publication %s has been dropped", p.sql)
}

// findings judges the options of a publication that exists.
func (p *publication) findings() []gateway.Finding {
	var findings []gateway.Finding
	fix := "run: ALTER PUBLICATION " + p.sql + " SET (publish = 'insert, update, delete, truncate')"
	switch {
	case !p.exists:
	case !p.inserts || !p.updates || !p.deletes:
		findings = append(findings, finding(gateway.Failure, "take a new snapshot of what was missed, after you "+fix,
			"publication %s does not publish all of insert, update and delete", p.sql))
	case !p.truncates:
		findings = append(findings, finding(gateway.Warning, fix, "publication %s does not publish TRUNCATE, so consumers keep the rows that one removes", p.sql))
	}
	if p.managed && !p.viaRoot {
		findings = append(findings, finding(gateway.Failure, "take a new snapshot of the partitioned tables; "+p.viaRootFix(),
			"publish_via_partition_root has been turned off in publication %s", p.sql))
	}
	return findings
}

// alter runs statements in one transaction that gives up on a lock after the timeout.
func (s *Source) alter(ctx context.Context, lockTimeout string, statements ...string) error {
	return s.briefly(ctx, write, func(ctx context.Context, conn *pgx.Conn) error {
		return execAll(ctx, conn, lockTimeout, statements...)
	})
}

func execAll(ctx context.Context, conn *pgx.Conn, lockTimeout string, statements ...string) error {
	return conn.PgConn().Exec(ctx, "SET LOCAL lock_timeout = "+literal(lockTimeout)+"; "+strings.Join(statements, "; ")).Close()
}

// claimPublication creates the publication, or takes over one that an earlier state of this pipeline left behind.
func (s *Source) claimPublication(ctx context.Context, v *survey, owner string) error {
	p := &v.publication
	if p.exists && !p.managed {
		return nil
	}
	var statements []string
	if !p.exists {
		options := "publish_via_partition_root = true"
		if v.server.major() >= 18 {
			options += ", publish_generated_columns = stored"
		}
		statements = append(statements, "CREATE PUBLICATION "+p.sql+" WITH ("+options+")")
	}
	p.exists, p.managed, p.mark = true, true, mark{Slot: s.config.Slot, Owner: ownerName(owner)}
	if err := s.alter(ctx, patientLock, append(statements, p.commentSQL(p.mark))...); err != nil {
		return fmt.Errorf("create publication %s: %w", p.sql, err)
	}
	return nil
}
