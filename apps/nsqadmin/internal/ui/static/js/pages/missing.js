// An address that names no page.
import { h } from '../dom.js';
import { base } from '../paths.js';
import { heading } from '../parts/blocks.js';

const view = () => [
  heading({ title: 'No such page' }),
  h('p.card.empty', 'There is nothing at ', h('code', location.pathname), '. Go to ', h('a', { href: `${base}/` }, 'the overview'), '.'),
];

export const missingPage = () => ({ title: 'No such page', load: async () => ({}), view });
