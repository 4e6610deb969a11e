// The right end of the top bar: connection, user, token and theme.
import { session, token } from './api.js';
import { h, render } from './dom.js';
import { field } from './parts/blocks.js';
import { ask } from './parts/dialog.js';

const root = document.documentElement;
const isDark = () => (root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches);
if (localStorage.getItem('theme')) root.dataset.theme = localStorage.getItem('theme');

export function drawToolbar(live) {
  const switchTheme = () => {
    root.dataset.theme = isDark() ? 'light' : 'dark';
    localStorage.setItem('theme', root.dataset.theme);
    drawToolbar(live);
  };
  render(document.getElementById('tools'),
    h('span.pulse', { class: live ? 'good' : 'critical', role: 'status' }, live ? 'Live' : 'Offline'),
    session.user && h('span.muted.minor', session.user),
    session.admin === false && h('span.badge', 'Read only'),
    h('button.quiet', { onclick: askForToken }, token.get() ? 'Token ✓' : 'Token'),
    h('button.quiet', { onclick: switchTheme, 'aria-label': `Switch to the ${isDark() ? 'light' : 'dark'} theme` }, isDark() ? 'Light' : 'Dark'));
}

function askForToken() {
  ask({
    title: 'Access token',
    text: 'Daemons with a token file need one to show messages or to change anything. It is kept in this tab only.',
    verb: 'Use token',
    fields: () => field('Token', h('input', { name: 'token', type: 'password', autocomplete: 'off', pattern: '[ -~]*', value: token.get() }),
      'Leave it empty to forget the token.'),
    run: values => token.set(values.token.trim()),
  });
}
