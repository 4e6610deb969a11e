//go:build !race

package tcp

func beforeRawSend()          {}
func afterRawReceive(uintptr) {}
