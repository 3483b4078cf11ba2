package replication

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// keptPrefixes bounds the tables that are kept, since an application may make up a prefix for each message.
const keptPrefixes = 1024

// messages returns the table for a logical message, or nil if it is not to be sent.
func (d *describer) messages(prefix string, transactional bool) *gateway.Table {
	name := gateway.TableName{Schema: gateway.MessageSchema, Name: prefix}
	if !d.client.config.Captures(name) {
		return nil
	}
	if !transactional {
		d.client.untransactional.Do(func() {
			d.client.log.Warn("logical messages that are not transactional are not sent", "table", name.String(),
				"fix", "pass true as the first argument of pg_logical_emit_message")
		})
		return nil
	}
	if d.prefixes[prefix] == nil {
		if d.prefixes == nil || len(d.prefixes) >= keptPrefixes {
			d.prefixes = map[string]*gateway.Table{}
		}
		d.prefixes[prefix] = source.MessageTable(d.database, prefix)
	}
	return d.prefixes[prefix]
}
