package relay

import "flag"

// Settings are the arguments of [NewPool] that come from the command line.
type Settings struct {
	Mode        Mode
	StatusEvery int
}

// Flags defines --mode and --status-every. The tool says what other modes mean.
func Flags(flags *flag.FlagSet, otherModes string) *Settings {
	s := new(Settings)
	flags.StringVar((*string)(&s.Mode), "mode", string(HostPool),
		"`how` to pick a destination: round-robin, hostpool (avoids failed ones) or epsilon-greedy (also prefers fast ones); "+otherModes)
	flags.IntVar(&s.StatusEvery, "status-every", 250, "log a destination's timings every so many requests; 0 for never")
	return s
}
