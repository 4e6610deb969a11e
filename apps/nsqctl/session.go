package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/version"
)

const (
	addressVariable = "NSQCTL_ADDRESS"
	tokenVariable   = "NSQCTL_TOKEN"
	rootCAVariable  = "NSQCTL_TLS_ROOT_CA_FILE"
	certVariable    = "NSQCTL_TLS_CERT"
	keyVariable     = "NSQCTL_TLS_KEY"

	// workTimeout limits a request whose work grows with a backlog.
	workTimeout = time.Hour
	// maxSecretFile bounds a token file.
	maxSecretFile = 64 << 10
)

// A session is one run of nsqctl.
type session struct {
	in        io.Reader
	out, diag io.Writer
	command   string

	address                   string
	tokenFile                 string
	rootCAFile, cert, certKey string
	timeout                   time.Duration
	json, yes, showVersion    bool

	client  *fleet.Client
	answers *bufio.Reader // of in, once there has been a question
}

func (s *session) commonFlags(f *flag.FlagSet) {
	f.StringVar(&s.address, "address", "", "HTTP `host:port` or URL of any nsqd or nsqlookupd (default $"+addressVariable+")")
	f.StringVar(&s.tokenFile, "token-file", "", "`path` of a file that holds just a bearer token (default: the token in $"+tokenVariable+")")
	f.StringVar(&s.rootCAFile, "tls-root-ca-file", "", "`path` of the PEM authorities to trust (default $"+rootCAVariable+", or the system's)")
	f.StringVar(&s.cert, "tls-cert", "", "`path` of a PEM client certificate (default $"+certVariable+")")
	f.StringVar(&s.certKey, "tls-key", "", "`path` of that certificate's PEM key (default $"+keyVariable+")")
	tool.DurationVar(f, &s.timeout, "timeout", 10*time.Second, "limit on each request; a seek, redrive, erase or recovery gets at least an hour")
	f.BoolVar(&s.json, "json", false, "print the result as JSON")
	f.BoolVar(&s.yes, "yes", false, "do not ask before destroying anything")
	f.BoolVar(&s.showVersion, "version", false, "print the version and exit")
}

// connect makes the client. It sends nothing yet.
func (s *session) connect() error {
	if s.address = cmp.Or(s.address, os.Getenv(addressVariable)); s.address == "" {
		return usagef("give the --address of any nsqd or nsqlookupd, or set %s", addressVariable)
	}
	if err := fleet.CheckAddress(s.address); err != nil {
		return usagef("--address: %w", err)
	}
	if err := tool.Positive("timeout", s.timeout); err != nil {
		return usageError{err}
	}
	token, err := s.token()
	if err != nil {
		return err
	}
	config, err := s.tlsConfig()
	if err != nil {
		return err
	}
	s.client = fleet.New(fleet.Options{
		ConnectTimeout: s.timeout, RequestTimeout: s.timeout, TLS: config, UserAgent: version.Tool("nsqctl"),
		Token: token, SecureToken: fleet.AllHTTPS(s.address),
	})
	return nil
}

// patient returns the client for work that grows with a backlog.
func (s *session) patient() *fleet.Client { return s.client.WithTimeout(max(s.timeout, workTimeout)) }

func (s *session) token() (string, error) {
	source, token := tokenVariable, os.Getenv(tokenVariable)
	if s.tokenFile != "" {
		f, err := os.Open(s.tokenFile)
		if err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
		defer f.Close()
		text, err := io.ReadAll(io.LimitReader(f, maxSecretFile))
		if err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
		if bytes.Contains(text, []byte{0}) {
			return "", fmt.Errorf("%s is UTF-16 or binary; save it as UTF-8", s.tokenFile)
		}
		source, token = s.tokenFile, strings.TrimPrefix(string(text), "\ufeff")
	}
	token = strings.TrimSpace(token)
	if strings.ContainsFunc(token, unicode.IsSpace) || token == "" && s.tokenFile != "" {
		return "", fmt.Errorf("%s must hold one token and nothing else", source)
	}
	return token, nil
}

func (s *session) tlsConfig() (*tls.Config, error) {
	config := new(tls.Config)
	if path, source := flagOrVariable(s.rootCAFile, "--tls-root-ca-file", rootCAVariable); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", source, path)
		}
	}
	cert, certSource := flagOrVariable(s.cert, "--tls-cert", certVariable)
	key, keySource := flagOrVariable(s.certKey, "--tls-key", keyVariable)
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("%s and %s: %w", certSource, keySource, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// flagOrVariable returns a flag's value or else a variable's, and the name of the one that gave it.
func flagOrVariable(given, flagName, variable string) (value, source string) {
	if inherited := os.Getenv(variable); given == "" && inherited != "" {
		return inherited, variable
	}
	return given, flagName
}
