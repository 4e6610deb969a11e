package main

import (
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/apps/internal/tool"
)

const completionHelp = `Usage: nsqctl completion bash | zsh | fish

Prints a script that completes commands, flags and paths. It calls no daemon.

  source <(nsqctl completion bash)    in .bashrc
  source <(nsqctl completion zsh)     in .zshrc, after compinit
  nsqctl completion fish | source     in config.fish
`

// anyPath, as the only candidate, asks the shell to complete a path.
const anyPath = "<path>"

// The scripts know no command or flag. They pass the words up to the cursor to
// "nsqctl completion --", so they stay right after an upgrade.
var completionScripts = map[string]string{
	"bash": `_nsqctl() {
	local words
	read -ra words <<<"${COMP_LINE:0:COMP_POINT}" # COMP_WORDS is split at = and : too
	[[ ${COMP_LINE:COMP_POINT-1:1} == ' ' ]] && words+=('')
	COMPREPLY=($("${1/#\~/$HOME}" completion -- "${words[@]:1}" 2>/dev/null))
	if [[ ${COMPREPLY[0]-} == '` + anyPath + `' ]]; then
		COMPREPLY=()
		compopt -o default
	fi
}
complete -F _nsqctl nsqctl
`,
	"zsh": `_nsqctl() {
	local -a found
	found=(${(f)"$(${~words[1]} completion -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	if [[ $found[1] == '` + anyPath + `' ]]; then
		compset -P '--[^=]#='
		_files
	else
		compadd -a found
	fi
}
compdef _nsqctl nsqctl
`,
	"fish": `function __nsqctl_candidates
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	$words[1] completion -- $words[2..] "$current" 2>/dev/null
end
complete -c nsqctl -f -a '(__nsqctl_candidates | string match -v "` + anyPath + `")'
complete -c nsqctl -F -n '__nsqctl_candidates | string match -q "` + anyPath + `"'
`,
}

// completion prints a shell's script or, after "--", answers one.
func (s *session) completion(args []string, wantsHelp bool) (err error) {
	s.command = "completion"
	switch {
	case wantsHelp || slices.Equal(args, []string{"--help"}) || slices.Equal(args, []string{"-h"}):
		_, err = io.WriteString(s.out, completionHelp)
	case len(args) > 1 && args[0] == "--":
		_, err = fmt.Fprintln(s.out, strings.Join(candidates(args[1:len(args)-1], args[len(args)-1]), "\n"))
	case len(args) == 1 && completionScripts[args[0]] != "":
		_, err = io.WriteString(s.out, completionScripts[args[0]])
	default:
		err = usagef("name a shell: bash, zsh or fish")
	}
	return err
}

// candidates returns the words that begin with typed, and may follow those before it.
func candidates(before []string, typed string) []string {
	flags := tool.NewFlags("nsqctl")
	new(session).commonFlags(flags)
	var (
		words   []string   // those that are neither a flag nor its value
		pending *flag.Flag // whose value comes next
	)
	for _, word := range before {
		switch {
		case pending != nil:
			pending = nil
		case strings.HasPrefix(word, "-"):
			pending = valueFlag(flags, word)
		default:
			if c, found := findCommand(word); found && len(words) == 0 {
				c.define(flags)
			}
			words = append(words, word)
		}
	}
	if name, _, hasValue := strings.Cut(typed, "="); hasValue && pending == nil && strings.HasPrefix(name, "-") {
		pending = valueFlag(flags, name)
	}

	var all []string
	switch {
	case pending != nil:
		if placeholder, _ := flag.UnquoteUsage(pending); placeholder == "path" || placeholder == "directory" {
			return []string{anyPath}
		}
	case strings.HasPrefix(typed, "-"):
		flags.VisitAll(func(f *flag.Flag) { all = append(all, "--"+f.Name) })
	default:
		all = argumentsAfter(words)
	}
	return slices.DeleteFunc(all, func(word string) bool { return word != anyPath && !strings.HasPrefix(word, typed) })
}

// valueFlag returns the flag that word names, if that takes a value.
func valueFlag(flags *flag.FlagSet, word string) *flag.Flag {
	if f := flags.Lookup(strings.TrimLeft(word, "-")); f != nil {
		if placeholder, _ := flag.UnquoteUsage(f); placeholder != "" {
			return f
		}
	}
	return nil
}

// In a command's usage, a word in lower case stands for itself. FILE or DIR is a path, and
// belongs to the word before it, if there is one.
var (
	usageVerb = regexp.MustCompile(`\b[a-z][a-z-]*`)
	usagePath = regexp.MustCompile(`(?:\b([a-z][a-z-]*) )?\[?(?:FILE|DIR)\b`)
)

// argumentsAfter returns the words that may follow a command and its first arguments.
func argumentsAfter(words []string) (next []string) {
	switch line := strings.Join(words, " "); line {
	case "", "help":
		for _, c := range commands {
			next = append(next, c.name)
		}
		return append(next, "completion", "help")
	case "completion":
		return []string{"bash", "fish", "zsh"}
	}
	c, _ := findCommand(words[0])
	for _, path := range usagePath.FindAllStringSubmatch(c.arguments, -1) {
		if path[1] == strings.Join(words[1:], " ") {
			return []string{anyPath}
		}
	}
	if len(words) == 1 {
		return usageVerb.FindAllString(c.arguments, -1)
	}
	return nil
}

func findCommand(name string) (command, bool) {
	if i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); i >= 0 {
		return commands[i], true
	}
	return command{}, false
}
