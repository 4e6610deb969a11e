package main

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/config/configtest"
	"github.com/millrace/millrace/apps/nsqadmin/internal/admin"
)

func TestEveryFlagIsDocumented(t *testing.T) {
	o := admin.DefaultOptions()
	configtest.Documented(t, program(&o).Settings, "../../docs/nsqadmin.md", "Flags")
}
