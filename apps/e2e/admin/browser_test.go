package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/millrace/millrace/apps/internal/rig"
)

// browserStart is the time that Chromium gets to start.
const browserStart = time.Minute

// A browser is one tab. The page redraws all the time, so each method finds its
// element and acts on it within one script, and tries until that succeeds.
type browser struct {
	ctx context.Context

	mu     sync.Mutex
	faults []string // what the console shows, but for the API's refusals
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, program := range []string{"chromium", "chromium-browser", "google-chrome", "google-chrome-stable"} {
		if path, err := exec.LookPath(program); err == nil {
			return path
		}
	}
	t.Skip("install Chromium to run this test")
	return ""
}

func startBrowser(t *testing.T, path string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.WSURLReadTimeout(browserStart), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // as root it does not start otherwise
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("no-proxy-server", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
	)
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stop := chromedp.NewContext(allocator)
	var reader sync.WaitGroup
	t.Cleanup(func() {
		// Asked to close, Chromium removes its temporary files. Failing that, it is killed.
		grace, cancel := context.WithTimeout(ctx, rig.Patience)
		defer cancel()
		_ = chromedp.Cancel(grace)
		stop()
		stopAllocator()
		reader.Wait()
	})
	// The first call starts the browser, which lives as long as that call's context.
	giveUp := time.AfterFunc(browserStart, stop)
	defer giveUp.Stop()
	rig.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 900)))

	b, console := &browser{ctx: ctx}, chromedp.Console(ctx)
	reader.Go(func() {
		for m, err := range console {
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error" && !strings.HasPrefix(m.Text, "Failed to load resource")) {
				b.mu.Lock()
				b.faults = append(b.faults, m.Text)
				b.mu.Unlock()
			}
		}
	})
	return b
}

func (b *browser) do(t *testing.T, steps ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserStart)
	defer cancel()
	rig.Must(t, chromedp.Do(ctx, steps...))
}

// until calls a JavaScript function with args until it returns true.
func (b *browser) until(t *testing.T, function string, args ...string) {
	t.Helper()
	encoded, err := json.Marshal(append([]string{}, args...))
	rig.Must(t, err)
	script := fmt.Sprintf(`(%s)(...%s) === true ? '' : 'the page shows:\n' + document.body.innerText`, function, encoded)
	rig.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(b.ctx, rig.Patience)
		defer cancel()
		shown, err := chromedp.Run(ctx, chromedp.Evaluate[string](script))
		if err == nil && shown == "" {
			return nil
		}
		return errors.Join(fmt.Errorf("waiting for %s with %q; %s", function, args, shown), err, b.fault())
	})
}

func (b *browser) fault() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.faults) > 0 {
		return fmt.Errorf("the console shows %q", b.faults)
	}
	return nil
}

// with runs statements on e, the first enabled element that matches selector and holds text.
func (b *browser) with(t *testing.T, selector, text, statements string, args ...string) {
	t.Helper()
	b.until(t, `(selector, text, value) => {
		const e = [...document.querySelectorAll(selector)].find(e => !e.disabled && e.textContent.includes(text));
		if (!e || document.querySelector('[aria-busy]')) return false;
		`+statements+`;
		return true;
	}`, append([]string{selector, text}, args...)...)
}

// load fetches a page anew.
func (b *browser) load(t *testing.T, url string) {
	t.Helper()
	b.do(t, chromedp.Navigate(url))
	b.see(t, "h1", "")
}

// open goes to a page of the UI that is loaded, as the back button would.
func (b *browser) open(t *testing.T, url string) {
	t.Helper()
	b.until(t, `url => { history.pushState(null, '', url); return dispatchEvent(new Event('popstate')); }`, url)
	b.see(t, "h1", "")
}

func (b *browser) see(t *testing.T, selector, text string) {
	t.Helper()
	b.with(t, selector, text, "")
}

func (b *browser) click(t *testing.T, selector, text string) {
	t.Helper()
	b.with(t, selector, text, "e.click()")
}

// fill sets a field of the dialog.
func (b *browser) fill(t *testing.T, field, value string) {
	t.Helper()
	b.with(t, "dialog[open] [name="+field+"]", "", "e.value = value; e.dispatchEvent(new Event('input', {bubbles: true}))", value)
}

// confirm presses the dialog's main button, expects a result, and closes it.
func (b *browser) confirm(t *testing.T, button, result string) {
	t.Helper()
	b.click(t, "dialog[open] button.primary", button)
	b.see(t, "dialog[open] .result", result)
	b.click(t, "dialog[open] button", "Close")
}
