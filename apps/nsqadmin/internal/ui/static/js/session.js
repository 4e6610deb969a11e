// Keeps track of how nsqadmin is set up, and of what the user may do.
import { attempt, rights, session } from './api.js';

const RECHECK = 10_000; // ms between looks at a token, which may be revoked
const RETRY = 1000; // ms until a failed look is repeated

let latest = 0;
let timer;

// loadSession reports whether it got the session.
export async function loadSession() {
  const reply = await attempt('/session');
  if (!reply.error) Object.assign(session, reply);
  return !reply.error;
}

// watchSession looks again and again at the user's rights, with a topic if there is
// one, and calls back each time. A later call takes over. A failed look changes nothing.
export async function watchSession(topic, looked) {
  clearTimeout(timer);
  const turn = ++latest;
  if (document.hidden) {
    timer = setTimeout(watchSession, RETRY, topic, looked);
    return;
  }
  const [known, reply] = await Promise.all([loadSession(), attempt('/access', { topic })]);
  if (turn !== latest) return;
  if (!reply.error) Object.assign(rights, { token: '' }, reply);
  looked();
  timer = setTimeout(watchSession, known && !reply.error ? RECHECK : RETRY, topic, looked);
}
