// Nsqd receives, stores and delivers messages. Its flags are described in
// docs/configuration.md.
package main

import (
	"os"
	"runtime/debug"

	"github.com/millrace/millrace/apps/internal/daemon"
	"github.com/millrace/millrace/nsqd"
)

// gcPercent is half of Go's default. The hot paths make little garbage, so
// collecting sooner costs little and keeps the process small.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	o := nsqd.DefaultOptions()
	program(&o).Main(func(log daemon.Log) (daemon.Service, error) {
		o.Logger, o.LogLevel = log.Logger, log.Level
		o.Reported = map[string]string{"log_prefix": log.Prefix, "log_format": log.Format}
		return nsqd.New(o)
	})
}
