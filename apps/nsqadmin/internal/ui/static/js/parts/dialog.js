// The dialog in which every change is made: first what it would do, then what
// it did on each node.
import { h, render } from '../dom.js';
import { changed } from '../screen.js';
import { badge, banner, card, table } from './blocks.js';

const dialog = document.getElementById('dialog');
let opened = 0;

// ask opens the dialog.
//   fields()              describes inputs; their values are passed on by name
//   preview(values)       resolves to what would happen; shown before run can be chosen
//   run(values)           makes the change; resolves to what happened, or to nothing to close
export function ask({ title, text, verb, danger, fields, preview, run }) {
  const key = ++opened;
  const state = { edits: 0 };
  const values = () => Object.fromEntries(new FormData(dialog.querySelector('form')));

  async function step(work) {
    Object.assign(state, { busy: true, error: null });
    draw();
    await work().catch(error => { state.error = error.message; });
    state.busy = false;
    draw();
  }

  const look = () => step(async () => {
    const { edits } = state;
    const foreseen = await preview(values());
    if (edits === state.edits) state.preview = foreseen;
  });

  const act = () => step(async () => {
    state.result = await run(values());
    changed();
    if (!state.result && key === opened) dialog.close();
  });

  function onsubmit(event) {
    event.preventDefault();
    if (!state.busy) (preview && !state.preview ? look : act)();
  }

  function oninput() {
    state.edits++;
    state.preview = null;
    draw();
  }

  function draw() {
    if (key !== opened) return;
    const { result, busy, error } = state;
    const previewing = fields && preview && !state.preview;
    render(dialog, h('form', { key, onsubmit, oninput },
      h('div.stack', h('h2', { id: 'dialog-title' }, title),
        result ? h('div.card.result', { role: 'status' }, result) : [text && h('p', text), fields?.(), state.preview]),
      h('footer',
        error && banner('critical', 'That did not work.', error),
        h('button', { type: 'button', onclick: () => dialog.close() }, result ? 'Close' : 'Cancel'),
        !result && h('button.primary', { class: danger && !previewing && 'danger', disabled: busy }, previewing ? 'Preview' : verb))));
    if (dialog.open && !busy && !dialog.contains(document.activeElement)) dialog.querySelector('footer button').focus();
  }

  draw();
  dialog.showModal();
  if (preview && !fields) look();
}

const statuses = { done: ['Done', 'good'], absent: ['Not there'], failed: ['Failed', 'critical'] };

// outcomes describes an action's reply. The nodes in lacks were never asked.
export function outcomes(reply, describe = () => '', lacks = []) {
  const unasked = lacks.filter(node => !reply.results.some(r => r.node === node));
  const rows = [...reply.results, ...unasked.map(node => ({ node, status: 'failed', error: 'The node is missing.' }))];
  const details = r => r.error ?? (r.status === 'done' ? describe(r.result ?? {}) : '');
  return table({
    label: 'Result on each node', rows, key: r => r.node, otherwise: 'There was no node to ask.',
    columns: [['Node', r => r.node], ['Result', r => badge(...statuses[r.status])], rows.some(details) && ['Details', details, 'prose']],
  });
}

// forecast is a preview's table, with a row for each node.
export const forecast = (rows, columns, lacks = []) => [
  lacks.length > 0 && banner('warning', 'Not every node will be reached.', `Missing: ${lacks.join(', ')}.`),
  card({}, table({ label: 'Preview', rows, key: r => r.node, otherwise: 'No node has it.', columns: [['Node', r => r.node], ...columns] })),
];
