package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// A Kit is a set of programs with NSQ's names.
type Kit struct {
	name     string
	variable string // of the environment; names the folder that holds the programs
}

var (
	// Millrace is this module's programs: those in the folder that MILLRACE_BIN
	// names, or else each built when a test first needs it.
	Millrace = Kit{"millrace", "MILLRACE_BIN"}

	// Stock is NSQ's programs, in the folder that NSQ_REF names. Without that
	// variable, a test that needs one is skipped.
	Stock = Kit{"stock", "NSQ_REF"}

	// Release is the programs of Millrace's last release, in the folder that
	// MILLRACE_RELEASE names. Without that variable, a test that needs one is skipped.
	Release = Kit{"release", "MILLRACE_RELEASE"}
)

const appsPackage = "github.com/millrace/millrace/apps/"

// Kits returns Millrace, and Stock if NSQ_REF is set.
func Kits() []Kit {
	if os.Getenv(Stock.variable) == "" {
		return []Kit{Millrace}
	}
	return []Kit{Millrace, Stock}
}

// String returns "millrace", "stock" or "release".
func (k Kit) String() string { return k.name }

// EachKit runs test in a parallel subtest for each of [Kits]. It marks t as
// parallel too.
func EachKit(t *testing.T, test func(*testing.T, Kit)) {
	t.Parallel()
	for _, kit := range Kits() {
		t.Run(kit.name, func(t *testing.T) {
			t.Parallel()
			test(t, kit)
		})
	}
}

// Path returns the file name of a program, such as "nsq_tail".
func (k Kit) Path(t testing.TB, program string) string {
	t.Helper()
	if dir := os.Getenv(k.variable); dir != "" {
		return executable(dir, program)
	}
	if k != Millrace {
		t.Skipf("set %s to a folder of the %s programs to run this test", k.variable, k)
	}
	once, _ := builds.LoadOrStore(program, sync.OnceValue(func() error { return build(program) }))
	Must(t, once.(func() error)())
	return executable(scratch, program)
}

// builds maps a program's name to the function that builds it once.
var builds sync.Map

var errNoMain = errors.New("the package's TestMain must call rig.Main")

func build(program string) error {
	if scratch == "" {
		return errNoMain
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", executable(scratch, program), appsPackage+program)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", program, err, out)
	}
	return nil
}

func executable(dir, program string) string {
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	return filepath.Join(dir, program)
}

// A Result is what a program left when it exited.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a program to its end, with no input.
func (k Kit) Run(t testing.TB, program string, args ...string) Result {
	t.Helper()
	return k.Pipe(t, "", program, args...)
}

// Pipe runs a program to its end, with stdin as its input.
func (k Kit) Pipe(t testing.TB, stdin, program string, args ...string) Result {
	t.Helper()
	path := k.Path(t, program)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%s %q did not run to its end: %v\n%s%s", program, args, err, &stdout, &stderr)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// File writes a temporary file and returns its path.
func File(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Blocks returns the fenced blocks of one language in a page of the manual, with
// continued lines joined. It is for tests in the folders of apps/e2e.
func Blocks(t testing.TB, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", page))
	Must(t, err)
	for _, rest := range strings.Split(string(text), "```"+language+"\n")[1:] {
		block, _, _ := strings.Cut(rest, "```")
		blocks = append(blocks, strings.ReplaceAll(block, "\\\n", ""))
	}
	return blocks
}
