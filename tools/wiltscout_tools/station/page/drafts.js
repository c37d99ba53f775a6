// Notes that have been typed but not saved, by their trees' ids. They outlive a reload.

import { session } from "./session.js";
import { under } from "./shelf.js";
import { signal } from "./signal.js";

export const changed = signal();
const prefix = () => `draft ${JSON.stringify(session.name)} `;

// A draft is {id, name, text, isSetAside}.
export const of = (id) => JSON.parse(localStorage.getItem(prefix() + id));
export const all = () => under(prefix());

export function keep(draft) {
  if (draft.text) localStorage.setItem(prefix() + draft.id, JSON.stringify(draft));
  else localStorage.removeItem(prefix() + draft.id);
  changed.send();
}

export const drop = (id) => keep({ id });

// Another tab has typed, saved or discarded one.
addEventListener("storage", ({ key }) => session && key?.startsWith(prefix()) && changed.send());
