// Package compat holds the tests of what every release owes to the first: programs
// written against it keep working, and the state that it stored opens whole.
//
// They use only what a user has: exported Go, the binaries and the Terraform files.
// The bytes of messages are pinned in internal/format/conformance.
package compat
