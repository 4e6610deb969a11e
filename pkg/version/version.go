// Package version holds the two versions that every program reports.
package version

import (
	"fmt"
	"runtime"
)

// NSQ is the release of NSQ whose protocols Millrace speaks. It is reported
// wherever NSQ reports a version, because clients and tools parse it.
const NSQ = "1.3.0"

// Millrace is this build's own version. Releases stamp it with the linker's
// -X flag.
var Millrace = "0.1.0-dev"

// Daemon returns a daemon's version line, in NSQ's form.
func Daemon(name string) string {
	return fmt.Sprintf("%s (built w/%s)", Tool(name), runtime.Version())
}

// Tool returns a command-line tool's version line, in NSQ's form.
func Tool(name string) string { return name + " v" + NSQ }
