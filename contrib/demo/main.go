// Demo runs a small Millrace cluster on loopback: two nsqlookupds and three
// nsqds, which find each other by gossip.
//
//	demo -bin DIR         publish, destroy a node and its data, and check that nothing is lost
//	demo -bin DIR -stay   add an nsqadmin, and keep running until Ctrl-C
//
// DIR holds the built programs. The data is in a temporary directory, which is
// removed at the end.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

type options struct {
	bin       string
	messages  int
	stay      bool
	freePorts bool
}

// maxMessages bounds the memory that tracking them takes.
const maxMessages = 10_000_000

func main() {
	var o options
	flag.StringVar(&o.bin, "bin", "build", "`folder` that holds nsqd, nsqlookupd, nsqadmin and nsqctl")
	flag.IntVar(&o.messages, "messages", 30_000, "how many messages to publish")
	flag.BoolVar(&o.stay, "stay", false, "keep a cluster running on NSQ's usual ports until Ctrl-C")
	flag.BoolVar(&o.freePorts, "free-ports", false, "with -stay, use any free ports instead")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flag.Arg(0))
	}
	if o.messages < nodeCount || o.messages > maxMessages {
		return fmt.Errorf("-messages must be from %d to %d", nodeCount, maxMessages)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	fmt.Printf("Starting %d nsqlookupds and %d nsqds\n", lookupdCount, nodeCount)
	c, err := newCluster(o.bin, o.stay && !o.freePorts)
	if err != nil {
		return err
	}
	switch err = c.start(ctx, o.stay); {
	case err != nil:
	case o.stay:
		stay(ctx, c)
	default:
		err = surviveLoss(ctx, c, o.messages)
	}
	return errors.Join(err, c.stop())
}

// stay leaves the cluster to the user, who may kill members to see what happens.
func stay(ctx context.Context, c *cluster) {
	fmt.Printf(`
Publish:  curl -d hello '%[1]s/pub?topic=%[2]s'
Consume:  %[3]s --topic=%[2]s --lookupd-http-address=%[4]s
Look up:  curl '%[4]s/lookup?topic=%[2]s'
Browse:   %[5]s

Press Ctrl-C to stop.
`, url(c.Nodes[0]), topic, c.program("nsq_tail"), url(c.Lookupds[0]), url(c.admin))
	<-ctx.Done()
	fmt.Println("\nStopping")
}
