// Package tools holds tests that drive the built command-line tools and nsqctl.
// Where a test takes a kit, NSQ's own tool must pass it too, if NSQ_REF is set.
//
// The test cache does not notice changes to the programs, so run these with
// -count=1.
package tools
