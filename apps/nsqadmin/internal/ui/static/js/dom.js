// Describes elements, and brings the document in line with a description.
//
// A string is always a text node. An element that is described again is kept
// and updated, so focus, selection and typed text survive each refresh.

const SVG = 'http://www.w3.org/2000/svg';
const described = new WeakMap();

// h describes an element: h('a.big', {href}, 'text'). The properties are
// optional; a key property ties the element to its row when lists change.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split('.');
  const props = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(' ') || null;
  return new Description(tag, props, rest);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

// render makes parent's children those described. Anything false, null or
// undefined leaves a gap, so its neighbours are still known when it appears.
export function render(parent, ...children) {
  const old = new Map([...parent.childNodes].map(node => [described.get(node)?.id, node]));
  const nodes = [];
  const visit = (child, place) => {
    if (Array.isArray(child)) return child.forEach((c, i) => visit(c, `${place}.${i}`));
    if (child == null || child === false || child === '') return;
    const id = child instanceof Description ? `${child.tag} ${child.props.key ?? place}` : place;
    nodes.push(update(old.get(id) ?? create(child, parent), child, id));
    old.delete(id);
  };
  visit(children, '');
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(child, parent) {
  if (!(child instanceof Description)) return document.createTextNode('');
  const drawn = child.tag === 'svg' || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child, id) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { id, props: child.props });
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  render(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    if (name === 'key' || (value === before[name] && name !== 'checked')) continue;
    if (name.startsWith('on') || name === 'checked' || name === 'value') node[name] = value ?? '';
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? '' : value);
  }
  return node;
}
