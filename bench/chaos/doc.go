// Chaos runs real daemons under a seeded schedule of faults, records what
// go-nsq producers and consumers see, and checks that record against the
// promises in docs/durability.md. It also tries the daemons for leaks (-churn)
// and pushes them past their limits (-limits).
//
// A seed fixes the configuration and the schedule, but not the interleaving.
//
// Invariant: it touches only processes, namespaces and files that it made, and
// none outlives it, except the evidence of a failed seed.
package main
