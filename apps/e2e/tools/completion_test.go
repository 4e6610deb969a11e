package tools

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// typist runs a shell on a terminal, and types each line of its input there. It
// ends a line with Tab, and then has the shell append the words to the file typed.
const typist = `
zmodload zsh/zpty
zpty shell $1
await() { until [[ -f typed && $(wc -l <typed) -ge $1 ]] { zpty -rt shell _ || sleep 0.01 } }
zpty -w shell "$2; echo >typed"
await $((n = 1))
while IFS= read -r line; do
	zpty -w shell "$line"$'\t\x05 >>typed\x01echo '
	await $((++n))
done
zpty -d shell
`

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	cases := [][2]string{
		{"nsqctl doc", "nsqctl doctor"},
		{"nsqctl --address localhost:4161 volume rec", "nsqctl --address localhost:4161 volume recover"},
		{"nsqctl peek a/b --dea", "nsqctl peek a/b --dead"},
		{"nsqctl status --token-file sec", "nsqctl status --token-file secret.txt"},
		{"nsqctl status --token-file=sec", "nsqctl status --token-file=secret.txt"},
		{"nsqctl peek sec", "nsqctl peek sec"},
	}
	for _, shell := range []struct{ name, flags, setUp string }{
		{"bash", "--norc", "source <(nsqctl completion bash)"},
		{"zsh", "-f", "bindkey -e; autoload compinit; compinit -uD; source <(nsqctl completion zsh)"},
		{"fish", "--no-config", "set fish_autosuggestion_enabled 0; nsqctl completion fish | source"},
	} {
		t.Run(shell.name, func(t *testing.T) {
			t.Parallel()
			for _, program := range []string{"zsh", shell.name} {
				if _, err := exec.LookPath(program); err != nil {
					t.Skip(err)
				}
			}
			var typed, want string
			for _, c := range cases {
				typed, want = typed+c[0]+"\n", want+"\n"+c[1]
			}
			ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
			defer cancel()
			cmd := exec.CommandContext(ctx, "zsh", "-fc", typist, "typist", shell.name+" "+shell.flags, shell.setUp)
			cmd.Dir, cmd.Stdin, cmd.WaitDelay = filepath.Dir(rig.File(t, "secret.txt", "")), strings.NewReader(typed), rig.Patience
			cmd.Env = []string{"TERM=dumb", "HOME=" + t.TempDir(), "PATH=" + filepath.Dir(rig.Millrace.Path(t, "nsqctl")) + ":" + os.Getenv("PATH")}
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
			equal(t, read(t, filepath.Join(cmd.Dir, "typed")), want+"\n")
		})
	}
}
