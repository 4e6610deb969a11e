package lookupd_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/millrace/millrace/lookupd"
)

// This runs a lookupd inside the program, and asks it for its topics.
func Example() {
	opts := lookupd.DefaultOptions()
	opts.TCPAddress, opts.HTTPAddress = "127.0.0.1:0", "127.0.0.1:0"
	daemon, err := lookupd.New(opts)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- daemon.Run(ctx) }()

	resp, err := http.Get("http://" + daemon.HTTPAddr().String() + "/topics")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(body))

	stop()
	if err := <-done; err != nil {
		log.Fatal(err)
	}
	// Output: {"topics":[]}
}
