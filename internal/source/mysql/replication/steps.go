package replication

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// stepBytes is roughly the memory of a step, apart from the text of its statement.
const stepBytes = 256

// emitSteps appends the steps that concern tables of the user's.
func (d *ddl) emitSteps(steps []source.Step) {
	isUsers := func(name gateway.TableName) bool { return name.Schema != "" && !catalog.SystemSchema(name.Schema) }
	for _, step := range steps {
		if !isUsers(step.Table) && !isUsers(step.From) {
			continue
		}
		for _, step := range d.withoutLeftOut(step) {
			step.Position = d.stream.change(d.ordinal).Position
			d.batch.Steps = append(d.batch.Steps, step)
			d.batch.Alloc(stepBytes + len(d.Text)/len(steps)) // a batch counts no steps by itself
		}
	}
}

// withoutLeftOut rewrites a step that would make a table that is left out a captured one. It
// says Exchanged instead, so that what is hidden still follows the rows, should the table be sent one day.
func (d *ddl) withoutLeftOut(step source.Step) []source.Step {
	leftOut := func(name gateway.TableName) bool { return d.known.client.selects(name) && !d.sent[name] }
	related := source.Step{Kind: source.Exchanged, Table: step.Table, From: step.From}
	switch hasFrom := step.From.Name != ""; {
	case step.Kind == source.Renamed && (leftOut(step.Table) || leftOut(step.From)):
		return []source.Step{related, {Kind: source.Dropped, Table: step.From}}
	case step.Kind != source.Created:
	case leftOut(step.Table) && hasFrom:
		return []source.Step{related}
	case leftOut(step.Table):
		return nil
	case hasFrom && leftOut(step.From):
		step.From = gateway.TableName{}
		return []source.Step{step, related}
	}
	return []source.Step{step}
}

// warnOfCascades warns of each cascading foreign key that the statement gives a table that is sent.
func (d *ddl) warnOfCascades(ctx context.Context, steps []source.Step) error {
	if d.stream.logsCascades {
		return nil
	}
	client, server := d.known.client, d.stream.server
	warn := func(name gateway.TableName, cascades []sqltext.Cascade) {
		for _, cascade := range cascades {
			if !cascade.Inline || server.MariaDB || !strings.HasPrefix(server.Version, "8.") {
				finding := catalog.CascadeWarning(name, cascade)
				client.log.Warn(finding.Message, "fix", finding.Fix)
			}
		}
	}
	if len(d.Tables) > 0 && d.sent[d.Tables[0]] {
		warn(d.Tables[0], d.Cascades)
	}
	for _, name := range d.Tables {
		// What a table got before it was captured may lie before the checkpoint, so the catalog must tell.
		arrives := func(step source.Step) bool { return step.Kind == source.Renamed && !d.sent[step.From] }
		if !d.sent[name] || d.Removes(name) || !slices.ContainsFunc(steps, arrives) {
			continue
		}
		err := client.pool.With(ctx, func(conn *connect.Conn) error {
			cascades, err := catalog.Cascades(ctx, conn, name)
			warn(name, cascades)
			return connect.IgnoreServerError(err) // it has been dropped or renamed since
		})
		if err != nil {
			return err
		}
	}
	return nil
}
