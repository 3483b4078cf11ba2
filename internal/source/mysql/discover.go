package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

const subject = "source"

func warning(message, fix string) gateway.Finding {
	return gateway.Finding{Level: gateway.Warning, Subject: subject, Message: message, Fix: fix}
}

// Discover lists the tables that the user may see.
func (s *Source) Discover(ctx context.Context) (fit []gateway.TableName, findings []gateway.Finding, err error) {
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		names, err := listTables(ctx, conn, func(gateway.TableName) bool { return true })
		if err != nil {
			return err
		}
		tables, err := describe(ctx, conn, names...)
		for _, name := range names {
			switch t := tables[name]; {
			case t == nil:
			case t.unfit == nil:
				fit = append(fit, name)
			case t.storage != "": // a view is no table
				findings = append(findings, warning(t.unfit.Err.Error(), t.unfit.Fix))
			}
		}
		return err
	})
	return fit, findings, err
}

// Describe returns the selected tables that can be captured.
func (s *Source) Describe(ctx context.Context) (tables []*gateway.Table, err error) {
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		fit, _, err := s.selected(ctx, conn)
		tables = make([]*gateway.Table, len(fit))
		for i, t := range fit {
			tables[i] = t.Table
		}
		return err
	})
	return tables, err
}

// Capture lists the selected tables. The binlog carries every table, as long as the settings stay right.
func (s *Source) Capture(ctx context.Context, _ string) (catalog source.Catalog, err error) {
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		s.followAddress(conn.Server)
		settings, err := readSettings(ctx, conn)
		if err != nil {
			return err
		}
		if err := source.Refusal(settings.check()); err != nil {
			return err
		}
		var tables []*described
		tables, catalog.Findings, err = s.selected(ctx, conn)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, t := range tables {
			catalog.Tables = append(catalog.Tables, source.Captured{Table: t.Table, Identity: "binlog", EstimatedRows: t.rows})
			s.listed[t.TableName] = true
		}
		return err
	})
	return catalog, err
}

// selected returns the tables that the patterns select and that can be captured, and findings about the rest.
func (s *Source) selected(ctx context.Context, conn *connect.Conn) (fit []*described, findings []gateway.Finding, err error) {
	matched, err := listTables(ctx, conn, s.config.Tables.Match)
	if err != nil {
		return nil, nil, err
	}
	names := slices.DeleteFunc(slices.Clone(matched), func(name gateway.TableName) bool { return !s.selects(name) })
	tables, err := describe(ctx, conn, names...)
	if err != nil {
		return nil, nil, err
	}
	end, err := readLogEnd(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	outright := map[gateway.TableName]bool{}
	for _, pattern := range s.config.Tables {
		name, exact := pattern.Exact()
		outright[name] = exact
		switch {
		case slices.ContainsFunc(matched, pattern.Match), exact && s.config.ExcludeTables.Match(name):
		case exact:
			findings = append(findings, missingTable(ctx, conn, name))
		default:
			findings = append(findings, warning(fmt.Sprintf("the pattern %s matches no table", pattern),
				"check its spelling and letter case, and that the user has SELECT on the tables"))
		}
	}
	for _, name := range names {
		t := tables[name]
		if t == nil {
			continue
		}
		if t.unfit == nil && !end.logs(name.Schema) {
			t.unfit = &gateway.Problem{
				Err: fmt.Errorf("the server's binlog-do-db or binlog-ignore-db keeps table %s out of the binlog", name),
				Fix: "take those options out of the server's configuration and restart it",
			}
		}
		switch {
		case t.unfit == nil:
			fit = append(fit, t)
		case outright[name]:
			findings = append(findings, gateway.Failed(subject, t.unfit, ""))
		case t.storage != "":
			findings = append(findings, warning(t.unfit.Err.Error(), t.unfit.Fix))
		}
	}
	return fit, findings, nil
}

// missingTable tells a table that does not exist from one that the user may not see.
func missingTable(ctx context.Context, conn *connect.Conn, name gateway.TableName) gateway.Finding {
	if systemSchema(name.Schema) {
		return gateway.Finding{Level: gateway.Failure, Subject: subject, Fix: "take it out of tables",
			Message: fmt.Sprintf("%s is one of the server's own tables, which are never captured", name)}
	}
	if problem, denied := errors.AsType[*gateway.Problem](openTable(ctx, conn, name)); denied {
		return gateway.Failed(subject, problem, "")
	}
	return warning(fmt.Sprintf("table %s does not exist", name), "check its spelling and letter case; it is captured once it is created")
}

// openTable proves that every column may be read. In a transaction, it also keeps the definition from changing.
func openTable(ctx context.Context, conn *connect.Conn, name gateway.TableName) error {
	err := conn.Exec(ctx, "SELECT * FROM "+quoteTable(name)+" LIMIT 0")
	switch connect.Code(err) {
	case gomysql.ER_NO_SUCH_TABLE, gomysql.ER_BAD_DB_ERROR:
		return fmt.Errorf("table %s is gone: %w", name, source.ErrColumnsChanged)
	case gomysql.ER_TABLEACCESS_DENIED_ERROR, gomysql.ER_COLUMNACCESS_DENIED_ERROR, gomysql.ER_DBACCESS_DENIED_ERROR:
		return &gateway.Problem{
			Err: fmt.Errorf("the user lacks SELECT on table %s, or there is no such table", name),
			Fix: grantFix(ctx, conn, "SELECT ON "+quoteTable(name)),
		}
	}
	return err
}

func grantFix(ctx context.Context, conn *connect.Conn, privilege string) string {
	account := "the source's user"
	if row, err := conn.Row(ctx, "SELECT CURRENT_USER()"); err == nil {
		if at := strings.LastIndexByte(row[0], '@'); at >= 0 {
			account = connect.Literal(row[0][:at]) + "@" + connect.Literal(row[0][at+1:])
		}
	}
	return "run: GRANT " + privilege + " TO " + account
}
