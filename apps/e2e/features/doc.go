// Package features tests what Millrace adds to NSQ, from outside: with built
// programs, an unchanged go-nsq, and the commands that the docs show.
//
// The test cache does not notice changes to the programs, so run these with
// -count=1.
package features
