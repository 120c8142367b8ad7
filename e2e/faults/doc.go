// Package faults tests the limiter against real Redis servers that fail, migrate slots and restrict access.
//
// With -record the tests rewrite the tables of docs/failure.md:
//
//	go test ./faults -run 'TestFaults|TestPeers' -record
package faults
