package main

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/config/configtest"
	"github.com/millrace/millrace/lookupd"
)

func TestEveryFlagIsDocumented(t *testing.T) {
	o := lookupd.DefaultOptions()
	configtest.Documented(t, program(&o).Settings, "../../docs/configuration.md", "Both daemons", "nsqlookupd")
}
