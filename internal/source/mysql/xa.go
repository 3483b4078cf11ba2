package mysql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/source/mysql/binlog"
)

// preparedBytes is the memory for the rows of all undecided XA transactions.
const preparedBytes = 16 << 20

func (s *stream) findPrepared(gtid binlog.GTID) int {
	text := gtid.String()
	return slices.IndexFunc(s.state.Prepared, func(p prepared) bool { return p.GTID == text })
}

// prepare sets an XA transaction's rows aside until it is decided.
func (s *stream) prepare(body []byte) error {
	xid, onePhase, err := binlog.ParsePrepare(body)
	if err != nil {
		return err
	}
	if onePhase || !s.txn.wanted {
		return s.end()
	}
	rows, held := s.spool, cap(s.spool.memory)
	for _, p := range s.state.Prepared {
		if p.rows != nil {
			held += cap(p.rows.memory)
		}
	}
	if held > preparedBytes && !rows.empty() {
		if err := rows.spill(); err != nil {
			return err
		}
		rows.memory = nil
	}
	s.spool = new(spool)
	if !s.txn.repeated {
		s.source.passed.prepareXA(xid)
		s.state.Prepared = append(s.state.Prepared, prepared{XID: xid, GTID: s.txn.GTID.String(), Before: s.done.String()})
	}
	p := &s.state.Prepared[s.findPrepared(s.txn.GTID)]
	if p.rows, p.EmptyUnder = rows, ""; rows.empty() {
		p.rows, p.EmptyUnder = nil, s.selection
	}
	return s.end()
}

func (s *stream) xa(statement string) error {
	verb, xid, _ := strings.Cut(statement, " ")
	if verb != "COMMIT" && verb != "ROLLBACK" {
		s.txn.Open, s.txn.Doubtful = true, true
		return nil
	}
	if s.txn.repeated {
		return s.end()
	}
	i := slices.IndexFunc(s.state.Prepared, func(p prepared) bool { return strings.EqualFold(p.XID, xid) })
	if i < 0 {
		if verb == "COMMIT" && s.state.Unchecked && s.spool.empty() {
			return lost(fmt.Sprintf("XA transaction %s was prepared before the first start, so its rows were never read", xid),
				"GRANT XA_RECOVER_ADMIN ON *.* to the source's user, so that a first start can wait for such transactions")
		}
		return s.end()
	}
	switch p := s.state.Prepared[i]; {
	case p.rows != nil && verb == "COMMIT":
		if s.spool, s.state.Prepared[i].rows = p.rows, nil; s.server.MariaDB {
			s.source.passed.commitXA(p.XID, s.txn.GTID)
		}
	case p.rows != nil:
		p.rows.reset()
	case verb == "COMMIT" && p.EmptyUnder != s.selection:
		return lost(fmt.Sprintf("the binlog no longer has the rows of XA transaction %s", xid), purgedFix)
	}
	s.txn.decides = s.state.Prepared[i].GTID
	return s.end()
}
