// Package conformance checks, from outside, that nsqd and nsqlookupd behave as
// NSQ 1.3.0's do.
//
// Each test runs against Millrace, and against stock NSQ too when NSQ_REF names
// a folder of its programs. The same assertions hold for both: all that may
// differ is in one table, in differences_test.go.
//
//	go test -count=1 ./apps/e2e/conformance
//	NSQ_REF=/opt/nsq/bin go test -count=1 ./apps/e2e/conformance -run /stock
//
// Not covered is E_AUTH_ERROR, which is sent only to a client that can no
// longer be written to.
package conformance
