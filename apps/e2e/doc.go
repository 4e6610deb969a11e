// Package e2e holds tests that drive Millrace's built programs, through
// apps/internal/rig. What Millrace shares with NSQ is tested in ./conformance.
//
// The test cache does not notice changes to the programs, so run these with
// -count=1.
package e2e
