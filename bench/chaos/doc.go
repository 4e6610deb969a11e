// Chaos runs real daemons under a seeded schedule of faults, records what
// go-nsq producers and consumers see, and checks that record against the
// promises in docs/durability.md. It also tries the daemons for leaks (-churn)
// and pushes them past their limits (-limits).
//
// A seed fixes the configuration and the schedule, but not the interleaving. It
// runs three or four nsqd and two nsqlookupd in one of the variants, and has
// every fault that the machine and the variant permit, each time in its plain or
// its harsh form. The whole schedule always runs, so a busy machine takes longer
// than -duration. Package history has the checks. A seed also fails if a daemon
// exits by itself, a queue does not empty, or a node ends unhealthy or damaged.
//
// It kills processes, not machines, so it can't tell the two sync modes apart:
// nsqd/internal/simulation does that. The probes of -limits leave out AUTH, TLS,
// the dedup table and the number of names in a cluster. One that needs more
// descriptors than ulimit -n allows is skipped.
//
// Invariant: it touches only processes, namespaces and files that it made, and
// none outlives it, except the evidence of a failed seed.
package main
