// The dialog for an action that nsqadmin plans, and then carries out against that plan.
import { call } from '../api.js';
import { h } from '../dom.js';
import { count, none } from '../format.js';
import { targetName } from '../paths.js';
import { badge, banner, card, table } from './blocks.js';
import { ask, forecast, Outdated, outcomes, statuses } from './dialog.js';
import { written } from './policy-fields.js';

const states = { ...statuses, ready: ['Ready'], missing: ['Missing', 'warning'], failed: ['Refuses', 'critical'] };
const warnings = list => list?.map(text => banner('warning', '', text));
const value = side => c => (side in c ? h('code', written(c.field, c[side])) : h('span.muted', 'Not set'));

const changes = edit => card({}, table({
  label: 'Changes', rows: edit.changes, key: c => c.field, otherwise: 'It has no fields.',
  columns: [['Field', c => h('code', c.field)], ['Now', value('old'), 'prose'], ['Afterwards', value('new'), 'prose']],
}));

function describe(plan) {
  const onPolicy = plan.action.endsWith('_policy');
  return [
    h('p', plan.summary),
    warnings(plan.warnings),
    onPolicy && plan.edits?.map(changes),
    forecast(plan.steps, [
      ['State', s => badge(...states[s.status])],
      plan.risky && !onPolicy && ['Loses', s => (s.status === 'ready' && !s.lookupd ? count(s.loses) : none), 'number'],
      plan.action === 'redrive' && ['Redrives', s => (s.moves ? count(s.moves) : none), 'number'],
      plan.steps.some(s => s.detail) && ['Details', s => s.detail, 'prose details'],
    ]),
    !onPolicy && plan.edits?.map(edit => h('p.muted', `This ${edit.deletes ? 'deletes' : 'writes'} the policy ${targetName(edit)}.`)),
  ];
}

// askPlanned is ask for an action of /api/plan. Its request(values) returns the body for that.
export function askPlanned(name, request, options) {
  let shown;
  function show({ plan, obstacle }) {
    if (obstacle) throw new Error(obstacle);
    shown = plan;
    return describe(plan);
  }
  ask({
    ...options,
    preview: async values => show(await call('POST', `/plan/${name}`, request(values))),
    async run() {
      const reply = await call('POST', `/apply/${name}`, shown);
      if (reply.outdated) throw new Outdated([...reply.outdated, reply.obstacle ?? ''].join(' '), !reply.obstacle && show(reply));
      return [outcomes(reply), reply.warnings?.map(text => h('footer.warning', h('span.toned', text)))];
    },
  });
}
