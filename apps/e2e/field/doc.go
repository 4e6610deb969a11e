// Package field holds tests only. Each puts real daemons through a failure that
// NSQ's operators have met.
//
// They assert what happens and never how soon; times are logged. The cases that
// turn on exact times run in fake time, in nsqd/internal/broker and
// nsqd/internal/simulation.
package field
