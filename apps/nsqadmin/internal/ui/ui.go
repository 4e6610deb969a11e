// Package ui serves nsqadmin's pages: plain ES modules and CSS, built in.
//
// Invariant: the scripts make elements only through dom.js, which turns every
// string into text, and the content security policy forbids parsing a string as
// HTML. So nothing that a publisher or client sends can become markup.
package ui

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"
	"time"
)

//go:embed static
var embedded embed.FS

// types spares the system's MIME table, which may be wrong about scripts.
var types = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// A Site is the UI at one base path.
type Site struct {
	files fs.FS
	base  string
}

// New returns the UI for a base path, which has no final slash and needs no
// escaping. The files come from dir, unless that is empty.
func New(base, dir string) (*Site, error) {
	if dir == "" {
		files, err := fs.Sub(embedded, "static")
		return &Site{files, base}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Site{root.FS(), base}, nil
}

// Page serves the one document, whose script draws the page that the URL names.
func (s *Site) Page(w http.ResponseWriter, r *http.Request) { s.serve(w, r, "index.html") }

// Missing serves the document as a 404, for its script to say that there is no such page.
func (s *Site) Missing(w http.ResponseWriter, _ *http.Request) {
	content, _ := s.read("index.html") // without it, the status says enough
	w.Header().Set("Content-Type", types[".html"])
	w.WriteHeader(http.StatusNotFound)
	_, _ = w.Write(content)
}

// Asset serves a file below /static.
func (s *Site) Asset(w http.ResponseWriter, r *http.Request) {
	s.serve(w, r, strings.TrimPrefix(r.URL.Path, s.base+"/static/"))
}

func (s *Site) read(name string) ([]byte, error) {
	content, err := fs.ReadFile(s.files, name)
	if name == "index.html" {
		content = bytes.ReplaceAll(content, []byte("{{base}}"), []byte(s.base))
	}
	return content, err
}

func (s *Site) serve(w http.ResponseWriter, r *http.Request, name string) {
	contentType, known := types[path.Ext(name)]
	content, err := s.read(name)
	if !known || err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}

// Policy returns the content security policy. Images may also come from
// imageOrigin, unless that is empty.
func Policy(imageOrigin string) string {
	return "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " +
		strings.TrimSpace("img-src 'self' "+imageOrigin) +
		"; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
}
