// The dialog in which every change is made: first what it would do, then what
// it did on each node.
import { h, render } from '../dom.js';
import { changed } from '../screen.js';
import { address, badge, banner, card, table } from './blocks.js';

const dialog = document.getElementById('dialog');
let opened = 0;
let running = false; // a change has been sent, and can't be taken back

dialog.addEventListener('cancel', event => running && event.preventDefault());
addEventListener('popstate', () => running || dialog.close());

// Outdated is what run throws when it did nothing because its preview no longer
// holds. The dialog shows the new preview, and asks again.
export class Outdated extends Error {
  constructor(message, preview) {
    super(message);
    this.preview = preview;
  }
}

// ask opens the dialog.
//   fields()              describes inputs; their values are passed on by name, without spaces around them
//   preview(values)       resolves to what would happen; shown before run can be chosen
//   run(values)           makes the change; resolves to what happened, or to nothing to close
export function ask({ title, text, verb, dismiss = 'Cancel', danger, fields, preview, run }) {
  if (running) return dialog.showModal();
  const key = ++opened;
  const state = { edits: 0 };
  const find = selector => dialog.querySelector(selector);
  const values = () => Object.fromEntries([...new FormData(find('form'))].map(([name, value]) => [name, value.trim()]));

  async function step(work) {
    const from = document.activeElement;
    Object.assign(state, { busy: true, error: null });
    draw();
    await work().catch(error => { state.error = error; });
    if (state.error instanceof Outdated) state.preview = state.error.preview;
    state.busy = false;
    draw();
    if (key === opened && dialog.open) placeFocus(from);
  }

  // Focus never lands on the button that confirms, so no key pressed twice can.
  function placeFocus(from) {
    const { error } = state;
    const refused = error && !(error instanceof Outdated);
    const blamed = refused && [...dialog.querySelectorAll('[name]')].find(e => error.message.includes(`"${e.name}"`));
    const typing = from.matches('dialog [name]') && from.isConnected && from;
    (blamed || typing || (refused && find('[name]')) || ((fields || error) && find('.preview')) || find('footer button')).focus();
    if (!refused) find('.preview')?.scrollIntoView({ block: 'nearest' });
  }

  const look = () => step(async () => {
    const { edits } = state;
    state.preview = null;
    const foreseen = await preview(values());
    if (edits === state.edits) state.preview = foreseen;
  });

  function act() {
    const given = values();
    running = true;
    return step(async () => {
      try {
        state.result = await run(given);
      } finally {
        running = false;
        if (!dialog.open) dialog.showModal(); // browsers let a second Escape close it
      }
      changed();
      if (!state.result) dialog.close();
    });
  }

  // Where there is a preview, Enter in a field only ever asks for that.
  function onsubmit(event) {
    event.preventDefault();
    if (!state.busy && !state.result) (preview ? look : act)();
  }

  function oninput() {
    state.edits++;
    state.preview = null;
    draw();
  }

  function mainButton() {
    const props = { class: danger && 'danger', disabled: state.busy };
    if (!preview) return h('button.primary', props, verb);
    if (!state.preview) return h('button.primary', { key: 'preview', disabled: state.busy }, 'Preview');
    return h('button.primary', { ...props, key: 'confirm', type: 'button', onclick: event => event.detail > 1 || act() }, verb);
  }

  function draw() {
    if (key !== opened) return;
    const { result, busy, error } = state;
    render(dialog, h('form', { key, onsubmit, oninput },
      h('div.stack', { inert: running }, h('h2', { id: 'dialog-title' }, title),
        result ? h('div.card.result', { role: 'status' }, result)
          : [text && h('p', text), fields?.(), state.preview && h('div.stack.preview', { tabindex: -1 }, state.preview)]),
      h('footer',
        error && (error instanceof Outdated ? banner('warning', 'Nothing was done: look again.', error.message)
          : banner('critical', 'That did not work.', error.message)),
        busy && h('span.muted', { role: 'status' }, running ? 'Under way, and too late to cancel…' : 'Asking the nodes…'),
        h('button', { type: 'button', disabled: running, onclick: () => dialog.close() }, result ? 'Close' : dismiss),
        !result && mainButton())));
  }

  draw();
  dialog.showModal();
  if (preview && !fields) look();
}

export const statuses = {
  done: ['Done', 'good'], unchanged: ['Nothing to do'], absent: ['Not there'],
  missing: ['Not reached', 'warning'], failed: ['Failed', 'critical'],
};

// outcomes describes an action's reply. The nodes in lacks were never asked.
export function outcomes(reply, describe = () => '', lacks = []) {
  const unasked = lacks.filter(node => !reply.results.some(r => r.node === node));
  const rows = [...reply.results, ...unasked.map(node => ({ node, status: 'missing' }))];
  const details = r => (r.detail && r.error ? `${r.detail} (${r.error})` : r.detail ?? r.error) ?? (r.status === 'done' ? describe(r.result ?? {}) : '');
  return table({
    label: 'Result on each node', rows, key: r => r.node, otherwise: 'There was no node to ask.',
    columns: [['Node', r => address(r.node)], ['Result', r => badge(...statuses[r.status])], rows.some(details) && ['Details', details, 'prose details']],
  });
}

// forecast is a preview's table, with a row for each node.
export const forecast = (rows, columns, lacks = []) => [
  lacks.length > 0 && banner('warning', 'Not every node will be reached.', `Missing: ${lacks.join(', ')}.`),
  card({}, table({ label: 'Preview', rows, key: r => r.node, otherwise: 'No node has it.', columns: [['Node', r => address(r.node)], ...columns] })),
];
