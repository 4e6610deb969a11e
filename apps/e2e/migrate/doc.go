// Package migrate tests the ways in which messages change hands under load:
// from stock NSQ to Millrace and back, from the last release to this one, and
// from a draining node to its peers.
package migrate
