// What the pages of a topic and of a channel share: tabs, the first of which has the live figures.
import { get } from '../api.js';
import { base, targetKind, targetName, targetPage } from '../paths.js';
import { targetActions } from './actions.js';
import { banner, chosenTab, heading, tabs } from './blocks.js';
import { charts } from './charts.js';
import { lacking, marks, problemsAt } from './figures.js';
import { graphite } from './graphite.js';

// targetScreen makes a page from
//   find(live)               its figures, if any node has it
//   summary(figures, live)   its tiles
//   actions(figures, live)   buttons beyond the usual ones
//   panels                   {tab: {label, mark(figures), panel}}
// A panel has view(data, figures, live), and may have load(live, figures) and changed().
export function targetScreen(target, { find, summary, actions, panels }) {
  const tab = chosenTab(...Object.keys(panels));
  const { panel } = panels[tab];
  const title = target.channel ?? target.topic;
  const crumbs = [['Topics', `${base}/topics`], ...(target.channel ? [[target.topic, targetPage({ topic: target.topic })]] : [])];

  async function load() {
    const live = await get('/live', target);
    const figures = find(live);
    return { live, figures, data: figures && await panel.load?.(live, figures) };
  }

  function view({ live, figures, data }) {
    if (!figures) {
      return [heading({ title, crumbs }), lacking(live.total), banner('notice', `No node has this ${targetKind(target)}.`, 'It was deleted, or has not been used yet.')];
    }
    const labels = Object.entries(panels).map(([name, { label, mark }]) => [name, { label, mark: mark?.(figures) }]);
    return [
      heading({ title, crumbs, badges: marks(figures), actions: [actions(figures, live), targetActions(target, figures, live.parts)] }),
      tabs(Object.fromEntries(labels), tab),
      lacking(figures),
      tab === 'overview' && [problemsAt(live.problems, target), summary(figures, live), charts(live.history, figures)],
      panel.view(data, figures, live),
      tab === 'overview' && graphite(target),
    ];
  }

  return { title: targetName(target), load, view, changed: () => panel.changed?.() };
}
