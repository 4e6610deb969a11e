// Starts the UI, and turns addresses into pages.
import { channelPage } from './pages/channel.js';
import { counterPage } from './pages/counter.js';
import { lookupPage } from './pages/lookup.js';
import { missingPage } from './pages/missing.js';
import { nodePage } from './pages/node.js';
import { nodesPage } from './pages/nodes.js';
import { overviewPage } from './pages/overview.js';
import { policiesPage } from './pages/policies.js';
import { topicPage } from './pages/topic.js';
import { topicsPage } from './pages/topics.js';
import { volumePage, volumesPage } from './pages/volumes.js';
import { base, fromSegment } from './paths.js';
import { redraw, show, watchStatus } from './screen.js';
import { loadSession, watchSession } from './session.js';
import { drawToolbar } from './toolbar.js';

// By the path's first segment, then by how many names follow it.
const pages = {
  '': [overviewPage],
  topics: [topicsPage, topicPage, channelPage],
  nodes: [nodesPage, nodePage],
  volumes: [volumesPage, volumePage],
  policies: [policiesPage],
  lookup: [lookupPage],
  counter: [counterPage],
};

function route() {
  const [section, ...names] = location.pathname.slice(base.length + 1).split('/');
  for (const link of document.querySelectorAll('.top nav a')) {
    if (link.pathname === `${base}/${section}`) link.setAttribute('aria-current', 'page');
    else link.removeAttribute('aria-current');
  }
  const page = `${location.pathname}/`.startsWith(`${base}/`) && Object.hasOwn(pages, section) && pages[section][names.length];
  watchSession(section === 'topics' && names.length > 0 && fromSegment(names[0]), () => {
    drawToolbar();
    redraw();
  });
  return show(page && names.every(fromSegment) ? page(...names.map(fromSegment)) : missingPage());
}

async function follow(event) {
  const link = event.target.closest('a');
  const elsewhere = event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!link || elsewhere || link.origin !== location.origin || link.hash) return;
  event.preventDefault();
  const samePage = link.pathname === location.pathname;
  history.pushState(null, '', link.href);
  await route();
  if (samePage) return;
  document.getElementById('main').focus({ preventScroll: true });
  scrollTo(0, 0);
}

function focusSearch(event) {
  const search = document.querySelector('input[type=search]');
  if (event.key !== '/' || !search || event.target.closest('input, select, dialog')) return;
  event.preventDefault();
  search.focus();
}

drawToolbar();
await loadSession();
watchStatus(drawToolbar);
document.addEventListener('click', follow);
document.addEventListener('keydown', focusSearch);
addEventListener('popstate', route);
addEventListener('reopen', route);
route();
