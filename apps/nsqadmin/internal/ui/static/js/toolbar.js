// The right end of the top bar: connection, user, token and theme.
import { get, refusal, rights, session, token } from './api.js';
import { h, render } from './dom.js';
import { field } from './parts/blocks.js';
import { ask } from './parts/dialog.js';
import { reopen } from './screen.js';

const root = document.documentElement;
const isDark = () => (root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches);
if (localStorage.getItem('theme')) root.dataset.theme = localStorage.getItem('theme');

let live = true;

// tokenButton claims no more for a token than the daemons have said of it.
function tokenButton() {
  const button = (label, props) => h('button.quiet', { onclick: askForToken, ...props }, label);
  if (!token.get()) return button('Token');
  if (rights.token) return button('Token ✓', { title: `The token ${rights.token}` });
  return rights.tokens ? button('Token refused', { class: 'danger' }) : button('Token ?', { title: 'No daemon has said that it knows this token' });
}

export function drawToolbar(answering = live) {
  live = answering;
  const switchTheme = () => {
    root.dataset.theme = isDark() ? 'light' : 'dark';
    localStorage.setItem('theme', root.dataset.theme);
    drawToolbar();
  };
  render(document.getElementById('tools'),
    h('span.pulse', { class: live ? 'good' : 'critical', role: 'status' }, live ? 'Live' : 'Offline'),
    session.user && h('span.muted.minor', session.user),
    refusal('manage') && h('span.badge', { title: refusal('manage') }, 'Read only'),
    tokenButton(),
    h('button.quiet', { onclick: switchTheme, 'aria-label': `Switch to the ${isDark() ? 'light' : 'dark'} theme` }, isDark() ? 'Light' : 'Dark'));
}

function askForToken() {
  ask({
    title: 'Access token',
    text: 'Daemons with a token file need one to show messages or to change anything. It is kept in this tab only.',
    verb: 'Use token',
    fields: () => field('Token', h('input', { name: 'token', type: 'password', autocomplete: 'off', pattern: '[ -~]*', value: token.get() }),
      'Leave it empty to forget the token.'),
    async run(values) {
      const secret = values.token.trim();
      const answer = await get('/access', {}, { secret });
      if (secret && answer.tokens && !answer.token) throw new Error('That token is not known. It may be mistyped, or revoked.');
      token.set(secret);
      rights.token = answer.token;
      reopen();
    },
  });
}
