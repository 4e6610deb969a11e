package e2e

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
