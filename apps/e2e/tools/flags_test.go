package tools

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

const manual = "../../../docs/tools.md"

var (
	helpFlag  = regexp.MustCompile(`(?m)^  --?([a-z][-a-z]*)`)
	namedFlag = regexp.MustCompile("`--?([a-z][-a-z]*)`")
	commandIn = regexp.MustCompile(`(?m)^  ([a-z]+)  `)
)

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// documented returns the flags in the "Flags:" paragraph under each of some headings.
func documented(t *testing.T, headings ...string) (flags []string) {
	t.Helper()
	for _, heading := range headings {
		_, section, found := strings.Cut(read(t, manual), "# "+heading+"\n")
		if !found {
			t.Fatalf("%s has no heading %q", manual, heading)
		}
		section, _, _ = strings.Cut(section, "\n#")
		_, list, _ := strings.Cut(section, "\nFlags: ")
		list, _, _ = strings.Cut(list, "\n\n")
		flags = append(flags, captures(namedFlag, list)...)
	}
	return flags
}

// documentedFor returns the flags in the last cell of an nsqctl command's rows.
func documentedFor(t *testing.T, command string) []string {
	t.Helper()
	cells := captures(regexp.MustCompile("(?m)^\\| `"+command+"[ `].*\\|(.*)\\|$"), read(t, manual))
	if len(cells) == 0 {
		t.Fatalf("%s has no row for nsqctl %s", manual, command)
	}
	return captures(namedFlag, strings.Join(cells, ""))
}

func help(t *testing.T, kit rig.Kit, program string, args ...string) string {
	t.Helper()
	r := expect(t, kit.Run(t, program, append(args, "-h")...), 0)
	return r.Stdout + r.Stderr
}

func TestToolFlags(t *testing.T) {
	t.Parallel()
	for program, consumes := range map[string]bool{
		"nsq_tail": true, "nsq_to_file": true, "nsq_to_http": true, "nsq_to_nsq": true, "to_nsq": false, "nsq_stat": false,
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			headings := []string{"NSQ's tools", program}
			if consumes {
				headings = append(headings, "Consuming")
			}
			flags := captures(helpFlag, help(t, rig.Millrace, program))
			rig.ExpectSame(t, documented(t, headings...), flags)
			for _, kit := range rig.Kits()[1:] {
				for _, flag := range captures(helpFlag, help(t, kit, program)) {
					if !slices.Contains(flags, flag) {
						t.Errorf("NSQ's --%s is missing", flag)
					}
				}
			}
			equal(t, expect(t, rig.Millrace.Run(t, program, "--version"), 0).Stdout, program+" v1.3.0\n")
			expect(t, rig.Millrace.Run(t, program, "--no-such-flag"), 2, "no-such-flag")
			expect(t, rig.Millrace.Run(t, program), 1, "--topic", "is required")
		})
	}
}

func TestCtlFlags(t *testing.T) {
	t.Parallel()
	overview := help(t, rig.Millrace, "nsqctl")
	rig.ExpectSame(t, documented(t, "nsqctl"), captures(helpFlag, overview))
	commands := captures(commandIn, overview)
	equal(t, len(commands), 23)
	for _, command := range commands {
		rig.ExpectSame(t, documentedFor(t, command), captures(helpFlag, help(t, rig.Millrace, "nsqctl", command)))
	}
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	gone := stoppedDaemon(t)
	fill := strings.NewReplacer("TCP", gone.TCP, "HTTP", gone.HTTP, "DIR", t.TempDir())
	const (
		toFile = "nsq_to_file --output-dir=DIR --nsqd-tcp-address=TCP "
		toHTTP = "nsq_to_http --topic=a --nsqd-tcp-address=TCP "
	)
	for line, cause := range map[string]string{
		"nsq_tail --topic=a": "--nsqd-tcp-address or --lookupd-http-address is required",
		"nsq_tail --topic=a --nsqd-tcp-address=TCP --lookupd-http-address=HTTP":   "not both",
		"nsq_tail --topic=a --nsqd-tcp-address=TCP":                               gone.TCP,
		"nsq_tail --topic=a/b --nsqd-tcp-address=TCP":                             "is not a name",
		"to_nsq --topic=a --nsqd-tcp-address=TCP --delimiter=ab":                  "exactly one byte",
		"nsq_stat --topic=a --channel=b --nsqd-http-address=HTTP --count=0":       "--count must be positive",
		"nsq_stat --topic=a --channel=b --nsqd-http-address=HTTP":                 gone.HTTP,
		"nsq_to_nsq --topic=a --nsqd-tcp-address=TCP":                             "--destination-nsqd-tcp-address is required",
		toFile + "--topic=a --gzip --filename-format=log":                         "needs <REV>",
		toFile + "--topic=a --topic-pattern=(":                                    "--topic-pattern",
		"nsq_to_file --output-dir=DIR --topic=a --lookupd-http-address=127.0.0.1": "needs a port",
		toFile + "--topic=a surplus":                                              "unexpected arguments",
		toHTTP + "--get=http://HTTP/":                                             "exactly one %s",
		toHTTP + "--post=HTTP":                                                    "is not an http:// or https:// URL",
		toHTTP + "--post=http://HTTP/ --header=bare":                              "is not 'Name: value'",
		toHTTP + "--post=http://HTTP/ --sample=NaN":                               "--sample must be from 0 to 1",
	} {
		words := strings.Fields(line)
		for i := range words {
			words[i] = fill.Replace(words[i])
		}
		expect(t, rig.Millrace.Run(t, words[0], words[1:]...), 1, cause)
	}
}
