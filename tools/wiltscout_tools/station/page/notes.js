// The box for a note. What is typed there stays its tree's draft until it is in the outbox.

import { $, say } from "./dom.js";
import * as drafts from "./drafts.js";
import { record } from "./recording.js";
import * as screen from "./screen.js";

const box = $("note");
const NO_TREE = { id: "", name: "" };
let owner = NO_TREE;

function show() {
  box.classList.toggle("draft", Boolean(box.value));
  $("save-note").hidden = !box.value;
}

// Typing replaces the stored draft, so the box must hold all of that.
function load() {
  const text = drafts.of(owner.id)?.text ?? "";
  if (box.value !== text) box.value = text;
  show();
}

function keep(isSetAside = false) {
  drafts.keep({ id: owner.id, name: owner.name, text: box.value, isSetAside });
  show();
}

function save(tree) {
  const text = box.value.trim();
  if (text) record(tree, { kind: "noted", text });
  drafts.drop(tree.id);
}

// A note that was typed and left in the box goes with the tree's review.
export function saveWithReview(tree) {
  if (owner.id === tree.id && box.value && !drafts.of(tree.id)?.isSetAside) save(tree);
}

screen.changed.listen(() => {
  const tree = screen.tree ?? NO_TREE;
  if (tree.id === owner.id) return;
  // Typing that began while this tree was on its way becomes its draft, which no review saves unasked.
  const early = owner === NO_TREE && document.activeElement === box ? box.value : "";
  owner = tree;
  box.value = [drafts.of(tree.id)?.text, early].filter(Boolean).join(" ");
  if (early) {
    keep(true);
    drafts.drop(NO_TREE.id);
  }
  show();
});
drafts.changed.listen(load);

box.onfocus = load; // after a reload with no tree shown, nothing else has filled it
box.oninput = () => keep();
box.onkeydown = (event) => {
  if (event.key !== "Escape" || event.isComposing) return;
  keep(true);
  box.blur();
  if (box.value) say("The note is not saved. It stays here as a draft.");
};
$("noting").onsubmit = (event) => {
  event.preventDefault();
  const tree = screen.target(event);
  if (!tree) return;
  save(tree);
  document.activeElement.blur();
};
