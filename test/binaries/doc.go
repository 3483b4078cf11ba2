// Package binaries tests what only the linked programs show: their size, and what their main functions set up.
//
// Once any reachable code finds a method through reflection, by a name or an index that is no constant, the linker
// keeps every exported method of every type. For the AWS clients that is 25 MB and more.
package binaries
