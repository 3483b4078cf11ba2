// Package convention is what writers and readers of a sink agree on, whatever the
// format: how lanes are chosen and named, and the overflow pointer. This
// comment is the protocol. Nothing in it may change while streams hold data.
//
// # Messages
//
// A message is the format's frame around one or more events of one lane.
//
//	Kinesis  a record. PartitionKey is the lane in decimal, ExplicitHashKey is HashKey.
//	SQS      a body. On a FIFO queue MessageGroupId is the lane in decimal.
//	files    a line, on lane 0. Text formats have one event to a line however they are packed.
//
// Binary formats are standard padded base64 on SQS and in files, and raw on Kinesis.
// A sink that compresses makes each message one gzip or zstd frame, which travels
// as a binary format does. Readers know it by its first bytes.
//
// A sink with KPL packing puts one or more messages of a lane in an aggregate, which
// readers also know by its first bytes. Each names the lane's PartitionKey and
// ExplicitHashKey. A pointer is never in an aggregate.
//
// A message too large for its destination is replaced by a [Pointer], which is
// never base64: test for it with ParsePointer before decoding anything. The
// object holds the message, framed, raw and not compressed.
//
// # Order and resends
//
// Unpacked low_latency orders each key. Everything else orders each lane. A
// message may be stored more than once, but its copies come before whatever
// must follow it. After a restart, each lane goes back to the checkpoint, which
// lies between transactions, and repeats from there with the same ids, positions
// and Order, though not the same packing. A restart can cut a transaction or a
// barrier short on any lane: it is then sent again whole, on every lane. Resolved
// positions go back too. A sink's buffer may go back only to a place inside a
// transaction of over 4 MB, all of which before that place has been stored.
//
// In low_latency, snapshot rows and replays have lower positions than events
// before them. In the consistent modes, the positions of a lane's changes never
// fall except at a resend. The rows of one snapshot split share a position.
//
// # Barriers
//
// A TRUNCATE in any mode, and a DDL in the consistent modes, goes to every lane
// with the same id. No copy is sent until all before it is stored on all lanes,
// and nothing after it until every copy is.
//
// # Resolved
//
// The consistent modes send resolved to every lane after there was data: at
// once if the last was long enough ago, otherwise when the interval is over and
// no transaction is open, and always before a checkpoint passes that data. It
// never lies inside a transaction or a split's rows. An idle sink sends none.
//
// # Transactions
//
// In txn_consistent, each lane that has row events of a transaction gets begin,
// those events and end, in one message, which may hold other transactions too.
// Other lanes get nothing. Begin and end carry the positions of the first and
// last change of the whole transaction. Order counts its row events from 1 over
// all lanes. Count is their number, and is on each end and on each lane's last
// row event. So a transaction is whole when a reader has Count different Orders,
// and it is next in commit order when every other lane has shown a later change
// or a resolved that covers it. Events that the sink's filters stop do not count.
// Snapshot rows lie between transactions, without begin and end.
//
// A lane's part that does not fit in a message, or in the writer's memory, leaves
// in messages of its own, whose row events carry Fragment 1, 2 and so on. Begin
// or end may be alone in a message.
//
// A barrier can lie inside a transaction, before, among or after its row events.
// If the transaction has any row events, the barrier carries its id (in formats
// with room for it) and has no Order. Parts before it are fragments, and ends
// follow it. In a transaction that is both that and too large for memory, a
// lane's last row event may lack Count, but the transaction's last always has
// it. A transaction of barriers alone has no id, begin or end.
package convention
