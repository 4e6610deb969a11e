// Package contrib holds the tests that keep the files in the repository's
// contrib folder in step with the built programs.
package contrib
