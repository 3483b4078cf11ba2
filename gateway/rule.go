package gateway

// SinkRule is a table block inside a sink. It applies after the pipeline's rules, to that sink alone.
type SinkRule struct {
	TableRule
	// Where, if set, lets only the rows pass for which it is true.
	Where *Expression
	// WhenChanged, if not nil, drops the updates that change none of these columns.
	WhenChanged []string
	// Rename maps columns to the names under which they are sent.
	Rename map[string]string
	// Group, if set, chooses the lane in place of the key.
	Group *Expression
	// Body and Attributes make the message of the custom format.
	Body, Attributes *Expression
}

// Expression is an HCL expression over a row, in the native syntax, such as `row.tenant_id == 42`.
type Expression struct {
	Text string
	// Locals holds the locals that Text reads, as package hcl encodes them. They may be secrets.
	Locals map[string][]byte
	// Columns lists the columns that Text names. Packages hcl and pipeline fill it in.
	Columns []string
}
