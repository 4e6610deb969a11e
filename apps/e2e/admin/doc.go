// Package admin tests the built nsqadmin against live daemons: its API, who may
// use it, and its UI in headless Chromium.
//
// The UI tests are skipped unless a Chromium is on PATH. With
// NSQADMIN_SCREENSHOTS set to a folder, TestUI also runs traffic for a minute,
// so that the charts have something to show, and saves every page there.
package admin
