package httpd

import (
	"errors"
	"net/http"
	"syscall"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/httpapi"
)

// refusals gives the status and code for each of the broker's errors. The
// first match counts.
var refusals = []struct {
	cause  error
	status int
	code   string
}{
	{broker.ErrInvalid, http.StatusBadRequest, "INVALID_REQUEST"},
	{broker.ErrBadReceipt, http.StatusBadRequest, "INVALID_ARG_RECEIPT"},
	{broker.ErrOutOfRange, http.StatusBadRequest, "OUT_OF_RANGE"},
	{broker.ErrTopicNotFound, http.StatusNotFound, "TOPIC_NOT_FOUND"},
	{broker.ErrChannelNotFound, http.StatusNotFound, "CHANNEL_NOT_FOUND"},
	{broker.ErrClientNotFound, http.StatusNotFound, "CLIENT_NOT_FOUND"},
	{broker.ErrNoRoute, http.StatusNotFound, "NO_ROUTE"},
	{broker.ErrNoTransaction, http.StatusNotFound, "NO_TRANSACTION"},
	{broker.ErrNoRequest, http.StatusNotFound, "NO_REQUEST"},
	{broker.ErrStaleReceipt, http.StatusConflict, "STALE_RECEIPT"},
	{broker.ErrChanged, http.StatusConflict, "CHANGED"},
	{replica.ErrNoCopy, http.StatusNotFound, "VOLUME_NOT_FOUND"},
	{replica.ErrNotLost, http.StatusConflict, "VOLUME_NOT_LOST"},
	{broker.ErrLimit, http.StatusTooManyRequests, "LIMIT_REACHED"},
	{broker.ErrTooManyConsumers, http.StatusTooManyRequests, "LIMIT_REACHED"},
	{broker.ErrUnknownOutcome, http.StatusInternalServerError, "INTERNAL_ERROR"},
	{replica.ErrTooFewNodes, http.StatusServiceUnavailable, "CANNOT_REPLICATE"},
	{broker.ErrNoLeader, http.StatusServiceUnavailable, "NO_LEADER"},
	{broker.ErrClosed, http.StatusServiceUnavailable, "EXITING"},
	{broker.ErrDraining, http.StatusServiceUnavailable, "DRAINING"},
	{broker.ErrTopicFull, http.StatusInsufficientStorage, "TOPIC_FULL"},
	{broker.ErrDiskFull, http.StatusInsufficientStorage, "DISK_FULL"},
	{syscall.ENOSPC, http.StatusInsufficientStorage, "DISK_FULL"}, // another program took the reserve
}

// refusal returns the reply for an error of the broker's. It passes on nil,
// and any error that it does not know, which the router logs and answers 500.
func refusal(err error) error {
	if err == nil {
		return nil
	}
	for _, r := range refusals {
		if errors.Is(err, r.cause) {
			return &httpapi.Error{Status: r.status, Code: r.code, Detail: err.Error(), Cause: err}
		}
	}
	return err
}

// answer replies with v, unless the broker's call that produced it failed.
func answer(w http.ResponseWriter, v any, err error) error {
	if err != nil {
		return refusal(err)
	}
	return httpapi.JSON(w, v)
}

func invalidRequest(format string, args ...any) error {
	return httpapi.Errorf(http.StatusBadRequest, "INVALID_REQUEST", format, args...)
}

func missing(code, format string, args ...any) error {
	return httpapi.Errorf(http.StatusBadRequest, "MISSING_ARG_"+code, format, args...)
}
